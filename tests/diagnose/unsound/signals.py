"""Mistakes of scale: units that are stuck, and gradients that shrink or grow with depth."""

import numpy as np

import nbdl as torch
import nbdl.nn.functional as F
from nbdl import nn
from nbdl.utils.data import DataLoader, TensorDataset
from tests.diagnose import harms
from tests.diagnose.programs import adam, curve, fit, images, mlp, table, unsound


def saturated(losses, values):
    return losses, lambda: (values().abs() > 4).float().mean().item() > 0.7


@unsound("dead-units")
def negative_weights_on_positive_pixels():
    x, y = images()
    model = nn.Sequential(nn.Conv2d(1, 8, 3, bias=False), nn.ReLU(), nn.Flatten(), nn.Linear(288, 4))
    nn.init.uniform_(model[0].weight, -0.5, 0)  # <- here
    return harms.no_gradient(fit(model, lambda: F.cross_entropy(model(x), y)), model[0].weight)


@unsound("dead-units")
def every_weight_starts_at_zero():
    (x, y), model = table(), mlp(6, 16, 4)
    for p in model.parameters():
        nn.init.zeros_(p)  # <- here
    return harms.no_gradient(fit(model, lambda: F.cross_entropy(model(x), y)), model[0].weight)


@unsound("dead-units")
def norm_shifted_below_zero():
    x, y = table()
    first, norm, out = nn.Linear(6, 16), nn.LayerNorm(16), nn.Linear(16, 4)
    norm.bias.data.fill_(-4)  # <- here
    losses = fit(None, lambda: F.cross_entropy(out(F.relu(norm(first(x)))), y), adam(first, norm, out))
    return harms.no_gradient(losses, first.weight)


@unsound("dead-units")
def relu_on_an_output_that_must_be_negative():
    x, target = curve()
    last = nn.ReLU()  # nbdl: ignore[unfit-target]  # <- here
    model = nn.Sequential(mlp(6, 16, 1, act=nn.Tanh), last)
    losses = fit(model, lambda: F.mse_loss(model(x), target - 5), steps=80)
    return harms.no_gradient(losses, model[0][0].weight)


@unsound("dead-units")
def units_killed_by_a_late_write():
    (x, y), model = table(), mlp(6, 16, 4)
    optimizer = adam(model, lr=1e-3)
    losses = fit(model, lambda: F.cross_entropy(model(x), y), optimizer, steps=80)
    with torch.no_grad():
        model[0].bias -= 10  # <- here
    losses += fit(model, lambda: F.cross_entropy(model(x), y), optimizer, steps=150)
    return harms.no_gradient(losses, model[0].weight)


@unsound("saturated-units")
def wide_normal_weights_before_tanh():
    (x, y), model = table(), mlp(6, 32, 4, act=nn.Tanh)
    nn.init.normal_(model[0].weight, std=20)  # <- here
    return saturated(fit(model, lambda: F.cross_entropy(model(x), y)), lambda: model[0](x))


@unsound("saturated-units")
def weights_not_scaled_by_fan_in():
    x, y = table(columns=400)
    first = torch.randn(400, 16, requires_grad=True)  # <- here
    second = torch.zeros(16, 4, requires_grad=True)
    optimizer = torch.optim.SGD([first, second], lr=0.1)
    losses = fit(None, lambda: F.cross_entropy(torch.tanh(x @ first) @ second, y), optimizer)
    return saturated(losses, lambda: x @ first)


@unsound("saturated-units")
def sigmoid_biased_wide_open():
    (x, y), model = table(), mlp(6, 16, 4, act=nn.Sigmoid)
    model[0].bias.data.fill_(12)  # <- here
    return saturated(fit(model, lambda: F.cross_entropy(model(x), y)), lambda: model[0](x))


@unsound("saturated-units")
def multiplied_by_the_temperature():
    (x, y), model = table(), nn.ModuleList([nn.Linear(6, 16), nn.Linear(16, 4)])

    def loss_of():
        gates = torch.sigmoid(model[0](x) * 200)  # <- here
        return F.cross_entropy(model[1](gates), y)

    return saturated(fit(model, loss_of, adam(model, lr=1e-3)), lambda: model[0](x) * 200)


@unsound("vanishing-gradient")
def tiny_weights_in_a_deep_stack():
    (x, y), model = table(), mlp(6, *[12] * 8, 4, act=nn.Tanh)
    for layer in model[::2]:
        nn.init.normal_(layer.weight, std=0.01)  # <- here
    losses = fit(model, lambda: F.cross_entropy(model(x), y), steps=20)
    return losses, lambda: harms.gradient_ratio(model[0].bias, model[-1].bias) < 1e-6


@unsound("vanishing-gradient")
def thirty_plain_layers():
    x, y = table()
    layers = nn.ModuleList(nn.Linear(6, 6) for _ in range(30))  # <- here

    def loss_of():
        h = x
        for layer in layers:
            h = layer(torch.tanh(h))
        return F.cross_entropy(h, y)

    losses = fit(layers, loss_of, steps=15)
    return losses, lambda: harms.gradient_ratio(layers[0].weight, layers[-1].weight) < 1e-6


@unsound("vanishing-gradient")
def deep_sigmoid_convolutions():
    x, y = images(4, 2, side=4)
    blocks = [nn.Sequential(nn.Conv2d(2, 2, 3, padding=1), nn.Sigmoid()) for _ in range(9)]  # <- here
    model = nn.Sequential(*blocks, nn.Flatten(), nn.Linear(32, 4))
    losses = fit(model, lambda: F.cross_entropy(model(x), y), steps=15)
    return losses, lambda: harms.gradient_ratio(blocks[0][0].weight, model[-1].weight) < 1e-6


@unsound("exploding-gradient")
def unit_normal_weights_in_a_deep_stack():
    (x, y), model = table(), mlp(6, *[32] * 10, 4)
    for layer in model[::2]:
        nn.init.normal_(layer.weight)  # <- here
    losses = fit(model, lambda: F.cross_entropy(model(x), y), adam(model, lr=1e-4), steps=15)
    return losses, lambda: model[0].weight.grad.norm().item() > 1e5


@unsound("exploding-gradient")
def chaotic_recurrence():
    """The loss is ordinary, but the gradient grows with every step back in time."""
    x, model = torch.randn(80, 4, 2), nn.RNN(2, 32)
    nn.init.normal_(model.weight_hh_l0, std=1.0)  # <- here
    losses = fit(model, lambda: model(x)[0][-1].mean(1).square().mean(), adam(model, lr=1e-5), steps=12)
    return losses, lambda: model.weight_hh_l0.grad.norm().item() > 1e5


@unsound("exploding-gradient")
def state_amplified_at_every_step():
    x, target = curve()
    model = nn.Linear(6, 6, bias=False)
    model.weight.data.copy_(1.8 * torch.eye(6))  # <- here

    def loss_of():
        h = x
        for _ in range(25):
            h = model(h)
        return F.l1_loss(h[:, :1], target)

    losses = fit(model, loss_of, adam(model, lr=1e-4), steps=15)
    return losses, lambda: model.weight.grad.norm().item() > 1e5


@unsound("unscaled-input")
def bytes_cast_but_not_divided():
    stored, y = torch.randint(256, (8, 1, 8, 8), dtype=torch.uint8), torch.arange(8) % 4
    x = stored.float()  # <- here
    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 4))
    losses = fit(model, lambda: F.cross_entropy(model(x), y), adam(model, lr=1e-3))
    return losses, lambda: losses[0] > 4


@unsound("unscaled-input")
def one_column_in_dollars():
    values = np.random.default_rng(0).normal(size=(48, 6)) * [1, 1, 1, 1, 1, 2e4] + [0, 0, 0, 0, 0, 6e4]
    x = torch.tensor(values, dtype=torch.float32)  # <- here
    loader, model = DataLoader(TensorDataset(x, x[:, :4].argmax(1)), batch_size=16), mlp(6, 16, 4)
    losses = fit(model, lambda x, y: F.cross_entropy(model(x), y), adam(model, lr=1e-3), batches=list(loader))
    return losses, lambda: losses[0] > 100


@unsound("unscaled-input")
def years_as_a_feature():
    years = torch.arange(1990.0, 2022.0).unsqueeze(1)  # <- here
    target, model = (years - 2006) / 10, mlp(1, 16, 1, act=nn.Tanh)
    return harms.stayed_above(fit(model, lambda: F.mse_loss(model(years), target), adam(model)), 0.8)


@unsound("unscaled-input")
def divided_by_the_wrong_spread():
    x, y = table()
    x = (x - x.mean(0)) / 0.001  # <- here
    model = mlp(6, 16, 4)
    losses = fit(model, lambda: F.cross_entropy(model(x), y), adam(model, lr=1e-3))
    return losses, lambda: losses[0] > 50
