"""Mistakes of shape and meaning that raise nothing."""

import nbdl as torch
import nbdl.nn.functional as F
from nbdl import nn
from tests.diagnose import harms
from tests.diagnose.programs import adam, curve, fit, images, mlp, sentences, table, unsound


@unsound("broadcast")
def column_of_targets_in_l1_loss():
    (x, target), model = curve(), mlp(6, 16, 1)
    criterion = nn.L1Loss()

    def loss_of():
        return criterion(model(x).squeeze(), target)  # <- here

    return harms.stayed_above(fit(model, loss_of, steps=60), 0.5)


@unsound("broadcast")
def rewards_added_to_a_column_of_values():
    state, reward, model = torch.randn(16, 4), torch.randn(16), mlp(4, 16, 1)

    def loss_of():
        goal = reward + 0.5 * model(state.flip(0)).detach()  # <- here
        return ((model(state) - goal) ** 2).mean()

    return harms.stayed_above(fit(model, loss_of, adam(model), steps=60), 0.95 * reward.var(False).item())


@unsound("broadcast")
def weights_in_a_column():
    (x, y), model = table(), mlp(6, 16, 4)
    weights, shapes = torch.rand(24, 1), []

    def loss_of():
        each = F.cross_entropy(model(x), y, reduction="none")
        weighted = each * weights  # <- here
        shapes.append(weighted.shape)
        return weighted.mean()

    return fit(model, loss_of), lambda: shapes[0] == (24, 24)


@unsound("broadcast")
def likelihood_by_hand():
    (x, y), model = table(classes=2), mlp(6, 16, 1)

    def loss_of():
        scores = model(x)
        agreement = (2.0 * y - 1) * scores  # <- here
        return F.softplus(-agreement).mean()

    return harms.stayed_above(fit(model, loss_of, adam(model), steps=60), 0.55)


@unsound("broadcast")
def masks_without_a_channel():
    x, _ = images(4)
    truth, model = (x[:, 0] > 0.5).float(), nn.Conv2d(1, 1, 1)

    def loss_of():
        gap = model(x) - truth  # <- here
        return gap.square().mean()

    return harms.stayed_above(fit(model, loss_of, adam(model, lr=0.1), steps=60), 0.18)


@unsound("broadcast")
def advantages_against_log_probabilities():
    state, policy, shapes = torch.randn(16, 4), mlp(4, 16, 3), []

    def loss_of():
        action = torch.randint(3, (16, 1))
        taken = policy(state).log_softmax(1).gather(1, action)
        gains = taken * ((action[:, 0] == 0).float() - 0.3)  # <- here
        shapes.append(gains.shape)
        return -gains.sum() / 16

    return fit(policy, loss_of, adam(policy)), lambda: shapes[0] == (16, 16)


@unsound("double-activation")
def softmax_as_the_last_layer():
    x, y = table()
    last = nn.Softmax(dim=1)  # <- here
    model, criterion = nn.Sequential(mlp(6, 16, 4), last), nn.CrossEntropyLoss()
    return harms.stayed_above(fit(model, lambda: criterion(model(x), y), adam(model, lr=0.05)), 0.74)


@unsound("double-activation")
def sigmoid_before_a_loss_with_logits():
    (x, y), model = table(classes=2), mlp(6, 16, 1)

    def loss_of():
        chance = model(x).sigmoid()  # <- here
        return F.binary_cross_entropy_with_logits(chance.squeeze(1), y.float())

    return harms.stayed_above(fit(model, loss_of, adam(model, lr=0.05)), 0.31)


@unsound("double-activation")
def probabilities_into_nll_loss():
    (x, y), model = table(), mlp(6, 16, 4)

    def loss_of():
        chances = model(x).softmax(-1)  # <- here
        return F.nll_loss(chances, y)

    losses = fit(model, loss_of)
    return losses, lambda: max(losses) < 0


@unsound("double-activation")
def softmax_then_flattened_tokens():
    tokens = sentences()
    model = nn.Sequential(nn.Embedding(11, 8), nn.Linear(8, 11))

    def loss_of():
        chances = torch.softmax(model(tokens), dim=2)  # <- here
        return F.cross_entropy(chances.view(-1, 11), tokens.view(-1))

    return harms.stayed_above(fit(model, loss_of, adam(model, lr=0.1)), 1.5)


@unsound("double-activation")
def probabilities_as_the_input_of_kl_div():
    (x, _), model = table(), mlp(6, 16, 4)
    wanted = x[:, :4].softmax(1)

    def loss_of():
        chances = F.softmax(model(x), 1)  # <- here
        return F.kl_div(chances, wanted, reduction="batchmean")

    losses = fit(model, loss_of)
    return losses, lambda: max(losses) < 0


@unsound("double-activation")
def sigmoid_before_cross_entropy():
    (x, y), model = table(), mlp(6, 16, 4)

    def loss_of():
        squashed = torch.sigmoid(model(x))  # <- here
        return F.cross_entropy(squashed, y)

    return harms.stayed_above(fit(model, loss_of, adam(model, lr=0.05)), 0.74)


@unsound("mixed-samples")
def log_softmax_layer_down_the_batch():
    x, y = table()
    last = nn.LogSoftmax(dim=0)  # <- here
    model = nn.Sequential(mlp(6, 16, 4), last)
    return harms.rows_interact(fit(model, lambda: F.nll_loss(model(x), y)), model, x)


@unsound("mixed-samples")
def view_in_place_of_a_transpose():
    x, y = torch.randn(6, 5, 3), torch.arange(6) % 2
    model = nn.ModuleList([nn.GRU(3, 8), nn.Linear(8, 2)])

    def predict(x):
        time_first = x.view(5, 6, 3)  # <- here
        return model[1](model[0](time_first)[0][-1])

    return harms.rows_interact(fit(model, lambda: F.cross_entropy(predict(x), y), steps=15), predict, x)


@unsound("mixed-samples")
def directions_joined_by_a_view():
    x, y = torch.randn(6, 5, 3), torch.arange(6) % 2
    model = nn.ModuleList([nn.GRU(3, 4, batch_first=True, bidirectional=True), nn.Linear(8, 2)])

    def predict(x):
        _, last = model[0](x)
        return model[1](last.view(6, 8))  # <- here

    return harms.rows_interact(fit(model, lambda: F.cross_entropy(predict(x), y), steps=15), predict, x)


@unsound("mixed-samples")
def lstm_without_batch_first():
    x, y = torch.randn(6, 5, 3), torch.arange(6) % 2
    lstm = nn.LSTM(3, 8)  # <- here
    model = nn.ModuleList([lstm, nn.Linear(8, 2)])

    def predict(x):
        return model[1](lstm(x)[0][:, -1])

    return harms.rows_interact(fit(model, lambda: F.cross_entropy(predict(x), y), steps=15), predict, x)


@unsound("mixed-samples")
def attention_without_batch_first():
    x, y = torch.randn(6, 5, 8), torch.arange(6) % 2
    attend = nn.MultiheadAttention(8, 2)  # <- here
    model = nn.ModuleList([attend, nn.Linear(8, 2)])

    def predict(x):
        return model[1](attend(x, x, x)[0].mean(1))

    return harms.rows_interact(fit(model, lambda: F.cross_entropy(predict(x), y), steps=15), predict, x)


@unsound("mixed-samples")
def transposed_and_reshaped_back():
    (x, y), model = table(), nn.ModuleList([nn.Linear(6, 10), nn.Linear(10, 4)])

    def predict(x):
        columns = model[0].weight @ x.t() + model[0].bias[:, None]
        rows = columns.reshape(-1, 10)  # <- here
        return model[1](rows.relu())

    return harms.rows_interact(fit(model, lambda: F.cross_entropy(predict(x), y)), predict, x)


@unsound("mixed-samples")
def likelihood_by_hand_over_the_batch():
    (x, y), model = table(), mlp(6, 16, 4)

    def predict(x):
        return model(x).softmax(0)  # <- here

    return harms.rows_interact(fit(model, lambda: -predict(x)[torch.arange(24), y].log().mean()), predict, x)


@unsound("mixed-samples")
def heads_joined_after_the_wrong_transpose():
    x, y = torch.randn(3, 5, 8), torch.arange(3)
    model = nn.ModuleList([nn.Linear(8, 8), nn.Linear(8, 3)])

    def predict(x):
        heads = model[0](x).view(3, 5, 2, 4).transpose(1, 2)
        heads = F.scaled_dot_product_attention(heads, heads, heads)
        joined = heads.transpose(0, 2).contiguous().view(3, 5, 8)  # <- here
        return model[1](x + joined).mean(1)

    return harms.rows_interact(fit(model, lambda: F.cross_entropy(predict(x), y), steps=15), predict, x)


@unsound("mixed-samples")
def tokens_into_an_encoder_without_batch_first():
    tokens = sentences(words=10)
    encoder = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0)  # <- here
    model = nn.Sequential(nn.Embedding(11, 8), encoder, nn.Flatten(), nn.Linear(40, 2))
    losses = fit(model, lambda: F.cross_entropy(model(tokens), tokens[:, 0] % 2), steps=4)
    return harms.rows_interact(losses, model, tokens)


@unsound("mixed-samples")
def scores_by_time_and_targets_by_sentence():
    tokens = sentences()
    model = nn.Sequential(nn.Embedding(11, 8), nn.Linear(8, 11))

    def loss_of():
        scores = model(tokens.t())
        return F.cross_entropy(scores.reshape(-1, 11), tokens.reshape(-1))  # <- here

    return harms.stayed_above(fit(model, loss_of, adam(model, lr=0.1), steps=20), 0.3)


@unsound("broadcast")
def schedule_along_the_width():
    x, kept, model = torch.rand(8, 1, 8, 8), torch.linspace(0.9, 0.1, 20), nn.Conv2d(1, 1, 3, padding=1)

    def dimmed(time):
        return kept[time].sqrt() * x  # <- here

    losses = fit(model, lambda: F.mse_loss(model(dimmed(torch.randint(20, (8,)))), x), steps=8)
    return losses, lambda: (dimmed(torch.arange(8)) / x)[0].std() > 0.01
