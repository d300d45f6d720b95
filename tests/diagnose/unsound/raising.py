"""Mistakes that raise, usually on another line than the guilty one."""

import numpy as np

import nbdl as torch
import nbdl.nn.functional as F
from nbdl import nn
from nbdl.utils.data import DataLoader, TensorDataset
from tests.diagnose.programs import adam, curve, fit, images, mlp, split, table, unsound


@unsound("error", RuntimeError)
def head_sized_for_other_images():
    x, y = images(side=10)
    body = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten())
    head = nn.Linear(4 * 3 * 3, 4)  # <- here
    model = nn.Sequential(body, head)
    return fit(model, lambda: F.cross_entropy(model(x), y))


@unsound("error", RuntimeError)
def channels_do_not_meet():
    x, y = images()
    first = nn.Conv2d(1, 8, 3)
    second = nn.Conv2d(4, 4, 6)  # <- here
    model = nn.Sequential(first, nn.ReLU(), second, nn.Flatten())
    return fit(model, lambda: F.cross_entropy(model(x), y))


@unsound("error", RuntimeError)
def norm_of_the_wrong_width():
    x, y = table()
    norm = nn.BatchNorm1d(6)  # <- here
    model = nn.Sequential(nn.Linear(6, 16), norm, nn.ReLU(), nn.Linear(16, 4))
    return fit(model, lambda: F.cross_entropy(model(x), y))


@unsound("error", RuntimeError)
def head_forgets_the_second_direction():
    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(3, 8, batch_first=True, bidirectional=True)
            self.out = nn.Linear(8, 2)  # <- here

        def forward(self, x):
            return self.out(self.lstm(x)[0][:, -1])

    model = Tagger()
    return fit(model, lambda: model(torch.randn(4, 5, 3)).sum())


@unsound("error", RuntimeError)
def batch_size_written_into_a_view():
    """Only the last, shorter batch fails."""
    x, y = images(20)
    model = nn.Linear(64, 4)

    def loss_of(x, y):
        rows = x.view(8, 64)  # <- here
        return F.cross_entropy(model(rows), y)

    return fit(model, loss_of, batches=split(8, x, y))


@unsound("error", RuntimeError)
def state_sized_for_a_full_batch():
    x = torch.randn(10, 5, 3)
    gru = nn.GRU(3, 8, batch_first=True)
    start = torch.zeros(1, 4, 8)  # <- here
    return fit(gru, lambda x: gru(x, start)[0].sum(), batches=split(4, x))


@unsound("error", RuntimeError)
def doubles_from_numpy():
    x = torch.from_numpy(np.linspace(-1, 1, 48).reshape(8, 6))  # <- here
    model = mlp(6, 16, 1)
    return fit(model, lambda: model(x * 2).sum())


@unsound("error", RuntimeError)
def labels_as_floats():
    x, _ = table(4)
    y = torch.Tensor([0, 1, 3, 2])  # <- here
    model = mlp(6, 16, 4)
    return fit(model, lambda: F.cross_entropy(model(x), y))


@unsound("error", IndexError)
def one_bad_label_in_the_data():
    x, y = table(96)
    labels = torch.tensor([*y.tolist()[:-1], 7])  # <- here
    loader = DataLoader(TensorDataset(x, labels), batch_size=8)
    model = mlp(6, 16, 4)
    return fit(model, lambda x, y: F.cross_entropy(model(x), y), batches=list(loader))


@unsound("error", IndexError)
def labels_of_minus_one():
    x, y = table(classes=2)
    signs = 2 * y - 1  # <- here
    model = mlp(6, 16, 2)
    return fit(model, lambda x, y: F.cross_entropy(model(x), y), batches=split(8, x, signs))


@unsound("error", IndexError)
def too_few_outputs():
    x, y = table()
    head = nn.Linear(16, 3)  # <- here
    model = nn.Sequential(nn.Linear(6, 16), nn.ReLU(), head)
    return fit(model, lambda: F.cross_entropy(model(x), y))


@unsound("error", IndexError)
def sequence_outgrows_its_positions():
    places = nn.Embedding(8, 4)  # <- here
    lengths = [(4,)] * 10 + [(9,)]
    return fit(places, lambda length: places(torch.arange(length)).sum(), batches=lengths)


@unsound("error", RuntimeError)
def residual_added_in_place():
    x, y = table()
    model = nn.ModuleList([nn.Linear(6, 6), nn.Linear(6, 4)])

    def loss_of():
        h = torch.tanh(model[0](x))
        h += x  # <- here
        return F.cross_entropy(model[1](h), y)

    return fit(model, loss_of)


@unsound("error", RuntimeError)
def step_between_forward_and_backward():
    maker, critic = mlp(3, 8, 4), mlp(4, 8, 1)
    for_critic = adam(critic)
    score = critic(maker(torch.randn(8, 3))).mean()
    score.backward(retain_graph=True)
    for_critic.step()  # <- here
    (-score).backward()


@unsound("error", RuntimeError)
def lstm_state_carried_with_its_graph():
    lstm, state = nn.LSTM(3, 4), None
    optimizer = adam(lstm)
    for chunk in torch.randn(5, 4, 2, 3):
        out, state = lstm(chunk, state)  # <- here
        optimizer.zero_grad()
        out.pow(2).mean().backward()
        optimizer.step()


@unsound("error", RuntimeError)
def state_kept_on_the_module():
    class Smoother(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell, self.memory = nn.RNNCell(6, 4), torch.zeros(24, 4)

        def forward(self, x):
            new = self.cell(x, self.memory)
            self.memory = new  # <- here
            return new

    (x, y), model = table(), Smoother()
    return fit(model, lambda: F.cross_entropy(model(x), y))


@unsound("error", RuntimeError)
def features_computed_once_outside_the_loop():
    x, y = table()
    model = nn.ModuleList([mlp(6, 8, 8), nn.Linear(8, 4)])
    features = model[0](x)  # <- here
    return fit(model, lambda: F.cross_entropy(model[1](features), y))


@unsound("error", RuntimeError)
def loss_of_the_predicted_class():
    x, y = table()
    model = mlp(6, 16, 4)

    def loss_of():
        guess = model(x).argmax(1)  # <- here
        wrong = (guess - y).float()
        return (wrong**2).mean()

    return fit(model, loss_of)


@unsound("error", RuntimeError)
def losses_gathered_into_a_new_tensor():
    x, y = table()
    model = mlp(6, 16, 4)

    def loss_of():
        parts = [F.cross_entropy(model(rows), labels) for rows, labels in split(8, x, y)]
        together = torch.tensor(parts)  # <- here
        return together.mean()

    return fit(model, loss_of)


@unsound("error", RuntimeError)
def everything_frozen():
    x, y = table()
    model = mlp(6, 16, 4)
    optimizer = adam(model)
    for p in model.parameters():
        p.requires_grad = False  # <- here
    return fit(model, lambda: F.cross_entropy(model(x), y), optimizer)


@unsound("error", RuntimeError)
def forward_under_no_grad():
    x, y = table()
    model = mlp(6, 16, 4)

    def loss_of():
        with torch.no_grad():
            scores = model(x)  # <- here
        return F.cross_entropy(scores, y)

    return fit(model, loss_of)


@unsound("error", RuntimeError)
def loss_never_reduced():
    x, y = table()
    model = mlp(6, 16, 4)

    def loss_of():
        each = F.cross_entropy(model(x), y, reduction="none")  # <- here
        return each

    return fit(model, loss_of)


@unsound("error", RuntimeError)
def backward_returns_too_few_gradients():
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, h, factor):
            ctx.factor = factor
            return h * factor

        @staticmethod
        def backward(ctx, grad):
            scaled = grad * ctx.factor
            return scaled  # <- here

    (x, y), model = table(), mlp(6, 16, 4)
    return fit(model, lambda: F.cross_entropy(Scale.apply(model(x), 2.0), y))


@unsound("error", ValueError)
def every_layer_in_a_plain_list():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = [nn.Linear(6, 6), nn.Linear(6, 4)]  # <- here

    return fit(Net(), None)


@unsound("error", RuntimeError)
def checkpoint_of_a_wider_model():
    saved = mlp(6, 32, 4).state_dict()
    first = nn.Linear(6, 16)  # <- here
    nn.Sequential(first, nn.ReLU(), nn.Linear(16, 4)).load_state_dict(saved)


@unsound("error", RuntimeError)
def logits_into_binary_cross_entropy():
    x, target = curve()
    model = mlp(6, 16, 1)

    def loss_of():
        scores = 5 * model(x)  # <- here
        return F.binary_cross_entropy(scores, (target > 0).float())

    return fit(model, loss_of)


@unsound("error", RuntimeError)
def state_carried_past_a_step_through_data():
    gru, state = nn.GRU(3, 4), None
    for chunk in torch.randn(5, 4, 2, 3):
        out, state = gru(chunk, state)  # <- here
        gru.zero_grad()
        out.pow(2).mean().backward()
        for p in gru.parameters():
            p.data.add_(p.grad, alpha=-0.1)
