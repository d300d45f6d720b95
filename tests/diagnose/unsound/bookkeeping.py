"""Mistakes in clearing, stepping, registering, and switching between training and evaluation."""

import copy

import nbdl as torch
import nbdl.nn.functional as F
from nbdl import nn
from tests.diagnose import harms
from tests.diagnose.programs import adam, compiled, curve, fit, mlp, sentences, split, table, unsound


def regularised():
    return nn.Sequential(nn.Linear(6, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.3), nn.Linear(16, 4))


@unsound("stale-gradients")
def zero_grad_without_parentheses():
    (x, y), model = table(), mlp(6, 16, 4)
    optimizer = adam(model)

    @compiled
    def step():
        optimizer.zero_grad  # noqa: B018
        loss = F.cross_entropy(model(x), y)
        loss.backward()  # <- here
        optimizer.step()
        return loss

    losses = [step().item() for _ in range(30)]
    return harms.gradient_is_a_sum(losses, lambda: F.cross_entropy(model(x), y), model[0].weight)


@unsound("stale-gradients")
def cleared_once_an_epoch():
    (x, y), model = table(64), mlp(6, 16, 4)
    optimizer, losses = adam(model, lr=1e-3), []
    for _ in range(4):
        optimizer.zero_grad()
        for rows, labels in split(8, x, y):
            loss = F.cross_entropy(model(rows), labels)
            loss.backward()  # <- here
            optimizer.step()
            losses.append(loss.item())
    return harms.gradient_is_a_sum(losses, lambda: F.cross_entropy(model(x), y), model[0].weight)


@unsound("stale-gradients")
def second_optimizer_never_cleared():
    (x, y), model = table(), mlp(6, 16, 4)
    for_body, for_head, losses = adam(model[0]), adam(model[2]), []
    for _ in range(30):
        for_body.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()  # <- here
        for_body.step()
        for_head.step()
        losses.append(loss.item())
    return harms.gradient_is_a_sum(losses, lambda: F.cross_entropy(model(x), y), model[2].weight)


@unsound("stale-gradients")
def manual_descent_never_cleared():
    (x, target), weight, losses = curve(), torch.zeros(6, 1, requires_grad=True), []
    for _ in range(30):
        loss = F.mse_loss(x @ weight, target)
        loss.backward()  # <- here
        with torch.no_grad():
            weight -= 0.001 * weight.grad
        losses.append(loss.item())
    return harms.gradient_is_a_sum(losses, lambda: F.mse_loss(x @ weight, target), weight)


@unsound("stale-gradients")
def fine_tuning_loop_forgets_to_clear():
    (x, y), model = table(), mlp(6, 16, 4)
    optimizer = adam(model, lr=1e-3)
    losses = fit(model, lambda: F.cross_entropy(model(x), y), optimizer, steps=120)
    for _ in range(20):
        F.cross_entropy(model(x[:8]), y[:8]).backward()  # <- here
        optimizer.step()
    return harms.gradient_is_a_sum(losses, lambda: F.cross_entropy(model(x[:8]), y[:8]), model[0].weight)


@unsound("cleared-gradients")
def cleared_just_before_the_step():
    (x, y), model = table(), mlp(6, 16, 4)
    optimizer, still = adam(model), harms.watch_still(model[0].weight)

    @compiled
    def step():
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.zero_grad()  # <- here
        optimizer.step()
        return loss

    return still([step().item() for _ in range(30)])


@unsound("cleared-gradients")
def zeroed_in_place_by_the_model():
    (x, y), model = table(), mlp(6, 16, 4)
    optimizer, still, losses = adam(model), harms.watch_still(model[0].weight), []
    for _ in range(30):
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        model.zero_grad(set_to_none=False)  # <- here
        optimizer.step()
        losses.append(loss.item())
    return still(losses)


@unsound("cleared-gradients")
def step_comes_before_backward():
    (x, y), model = table(), mlp(6, 16, 4)
    optimizer, still, losses = adam(model), harms.watch_still(model[0].weight), []
    for _ in range(30):
        optimizer.zero_grad()  # <- here
        loss = F.cross_entropy(model(x), y)
        optimizer.step()
        loss.backward()
        losses.append(loss.item())
    return still(losses)


@unsound("cleared-gradients")
def whole_model_cleared_between_two_steps():
    (x, y), model = table(), mlp(6, 16, 4)
    for_body, for_head, losses = adam(model[0]), adam(model[2]), []
    still = harms.watch_still(model[2].weight)
    for _ in range(30):
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        for_body.step()
        model.zero_grad()  # <- here
        for_head.step()
        losses.append(loss.item())
    return still(losses)


@unsound("stale-optimizer")
def head_replaced_after_the_optimizer():
    (x, y), model = table(), mlp(6, 16, 10)
    optimizer = adam(model)
    model[2] = nn.Linear(16, 4)  # <- here
    still = harms.watch_still(model[2].weight)
    return still(fit(model, lambda: F.cross_entropy(model(x), y), optimizer))


@unsound("stale-optimizer")
def best_copy_trained_with_the_old_optimizer():
    (x, y), model = table(), mlp(6, 16, 4)
    optimizer = adam(model)
    losses = fit(model, lambda: F.cross_entropy(model(x), y), optimizer, steps=70)
    best = copy.deepcopy(model)  # <- here
    still = harms.watch_still(best[0].weight)
    return still(losses + fit(best, lambda: F.cross_entropy(best(x), y), optimizer))


@unsound("stale-optimizer")
def one_optimizer_for_every_fold():
    x, y = table()
    optimizer, losses = None, []
    for _ in range(2):
        model = nn.Linear(6, 4)  # <- here
        optimizer, still = optimizer or adam(model), harms.watch_still(model.weight)
        losses += fit(model, lambda net=model: F.cross_entropy(net(x), y), optimizer)
    return still(losses)


@unsound("stale-optimizer")
def weight_assigned_after_the_optimizer():
    tokens, model = sentences(), nn.Sequential(nn.Embedding(11, 8), nn.Linear(8, 11))
    optimizer = adam(model)
    model[0].weight = nn.Parameter(torch.randn(11, 8))  # <- here
    still = harms.watch_still(model[0].weight)
    return still(fit(model, lambda: F.cross_entropy(model(tokens[:, 0]), tokens[:, 1]), optimizer))


@unsound("unregistered-module")
def heads_in_a_plain_dict():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = mlp(6, 16, 8)
            self.heads = {"label": nn.Linear(8, 4), "size": nn.Linear(8, 1)}  # <- here

        def forward(self, x):
            return {name: head(self.body(x)) for name, head in self.heads.items()}

    (x, y), model = table(), Net()
    still = harms.watch_still(model.heads["label"].weight)
    return still(fit(model, lambda: F.cross_entropy(model(x)["label"], y)))


@unsound("unregistered-module")
def blocks_appended_to_a_list():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.out = nn.Linear(6, 4)
            self.blocks = []  # <- here
            for _ in range(2):
                self.blocks.append(mlp(6, 8, 6))

        def forward(self, h):
            for block in self.blocks:
                h = h + block(h)
            return self.out(h)

    (x, y), model = table(), Net()
    still = harms.watch_still(model.blocks[0][0].weight)
    return still(fit(model, lambda: F.cross_entropy(model(x), y)))


@unsound("unregistered-module")
def trailing_comma_makes_a_tuple():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.first = (nn.Linear(6, 8),)  # <- here
            self.out = nn.Linear(8, 4)

        def forward(self, x):
            return self.out(self.first[0](x).relu())

    (x, y), model = table(), Net()
    still = harms.watch_still(model.first[0].weight)
    return still(fit(model, lambda: F.cross_entropy(model(x), y)))


@unsound("unregistered-module")
def parameters_in_a_plain_list():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.gains = [nn.Parameter(torch.ones(6)), nn.Parameter(torch.ones(4))]  # <- here
            self.out = nn.Linear(6, 4)

        def forward(self, x):
            return self.out(x * self.gains[0]) * self.gains[1]

    (x, y), model = table(), Net()
    still = harms.watch_still(model.gains[0])
    return still(fit(model, lambda: F.cross_entropy(model(x), y)))


@unsound("unregistered-module")
def layer_made_inside_forward():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = mlp(6, 16, 8)

        def forward(self, x):
            return nn.Linear(8, 4)(self.body(x))  # <- here

    (x, y), model = table(), Net()
    return harms.stayed_above(fit(model, lambda: F.cross_entropy(model(x), y), adam(model)), 1.2)


@unsound("wrong-mode")
def never_back_to_training_after_validation():
    (x, y), model = table(), regularised()
    optimizer, losses = adam(model), []
    for _ in range(3):
        losses += fit(model, lambda: F.cross_entropy(model(x), y), optimizer, steps=15)
        model.eval()  # <- here
        with torch.no_grad():
            losses.append(F.cross_entropy(model(x), y).item())
    return losses, lambda: model[1].num_batches_tracked.item() == 15


@unsound("wrong-mode")
def test_set_leaks_into_batch_norm():
    x, y = table(48)
    model = nn.Sequential(nn.Linear(6, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 4))
    losses = fit(model, lambda: F.cross_entropy(model(x[:24]), y[:24]), steps=20)

    @torch.inference_mode()
    def accuracy(rows, labels):
        return (model(rows).argmax(1) == labels).float().mean().item()  # <- here

    losses += [accuracy(*batch) for batch in split(8, x[24:], y[24:])]
    return losses, lambda: model[1].num_batches_tracked.item() == 23


@unsound("wrong-mode")
def functional_dropout_ignores_eval():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.out = nn.Linear(6, 16), nn.Linear(16, 4)

        def forward(self, x):
            return self.out(F.dropout(self.first(x).relu(), 0.5))  # <- here

    (x, y), model = table(), Net()
    losses = fit(model, lambda: F.cross_entropy(model(x), y))
    model.eval()
    with torch.no_grad():
        losses.append(F.cross_entropy(model(x), y).item())
    return losses, lambda: not torch.equal(model(x), model(x))


@unsound("wrong-mode")
def only_one_of_two_networks_put_in_eval():
    x, y = table()
    encoder, head = nn.Sequential(nn.Linear(6, 16), nn.Dropout(0.4)), nn.Linear(16, 4)
    losses = fit(None, lambda: F.cross_entropy(head(encoder(x)), y), adam(encoder, head))
    head.eval()
    with torch.no_grad():
        features = encoder(x)  # <- here
        losses.append(F.cross_entropy(head(features), y).item())
    return losses, lambda: not torch.equal(encoder(x), encoder(x))


@unsound("wrong-mode")
def transformer_loaded_for_inference_then_trained():
    x, model = torch.randn(4, 5, 8), nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    model.train(False)  # <- here
    return fit(model, lambda: F.mse_loss(model(x), x.flip(1)), steps=20), lambda: torch.equal(
        model(x), model(x)
    )


@unsound("kept-graphs")
def validation_loss_summed_as_a_tensor():
    (x, y), model = table(240), mlp(6, 16, 4)
    losses = fit(model, lambda: F.cross_entropy(model(x), y), steps=10)
    model.eval()
    total = 0
    for rows, labels in split(4, x, y):
        total += F.cross_entropy(model(rows), labels)  # <- here
    return harms.holds_graphs([*losses, total.item()], [total])


@unsound("kept-graphs")
def predictions_collected_with_their_graphs():
    (x, _), model = table(240), compiled(regularised().eval())
    outputs = []
    for rows in x.split(4):
        outputs.append(model(rows))  # <- here
    return harms.holds_graphs([torch.cat(outputs).mean().item()], outputs)


@unsound("kept-graphs")
def features_cached_between_epochs():
    (x, y), model = table(120), mlp(6, 16, 4)
    optimizer, losses, cache = adam(model), [], {}
    for epoch in range(3):
        losses += fit(model, lambda: F.cross_entropy(model(x), y), optimizer, steps=5)
        model.eval()
        for number, rows in enumerate(x.split(3)):
            cache[epoch, number] = model(rows).softmax(1)  # <- here
        model.train()
    return harms.holds_graphs(losses, cache.values())


@unsound("kept-graphs")
def forecast_rolled_out_with_gradients_on():
    cell, state = nn.GRUCell(3, 3).eval(), torch.zeros(2, 3)
    for _ in range(100):
        state = cell(torch.ones(2, 3), state)  # <- here
    return harms.holds_graphs([state.sum().item()], [state])


@unsound("stale-optimizer")
def layer_appended_after_the_optimizer():
    (x, y), model = table(), mlp(6, 16, 4)
    optimizer = adam(model)
    model.append(nn.Linear(4, 4))  # <- here
    still = harms.watch_still(model[-1].weight)
    return still(fit(model, lambda: F.cross_entropy(model(x), y), optimizer))


@unsound("wrong-mode")
def predictions_scored_in_numpy_with_dropout_on():
    (x, y), model = table(), nn.Sequential(mlp(6, 16, 16), nn.Dropout(), nn.Linear(16, 4))
    losses = fit(model, lambda: F.cross_entropy(model(x), y))
    predicted = model(x).argmax(1).numpy()  # <- here
    return [*losses, (predicted == y.numpy()).mean()], lambda: not torch.equal(model(x), model(x))


@unsound("cleared-gradients")
def backward_left_out():
    (x, y), model = table(), mlp(6, 16, 4)
    optimizer, outcome = adam(model), harms.watch_still(model[0].weight)

    @compiled
    def step():
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        optimizer.step()  # <- here
        return loss

    return outcome([step().item() for _ in range(8)])
