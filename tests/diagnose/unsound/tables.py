"""Mistakes with tables of data: targets that do not fit, raw columns, and accumulation that keeps nothing."""

import nbdl as torch
import nbdl.nn.functional as F
from nbdl import nn
from tests.diagnose import harms
from tests.diagnose.programs import adam, curve, fit, mlp, split, table, unsound


def accumulating(every):
    (x, target), model, losses = curve(2 * every), nn.Linear(6, 1), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
    batches = split(2, x, target)

    def step(i):
        loss = F.mse_loss(model(batches[i % every][0]), batches[i % every][1]) / every
        loss.backward()
        losses.append(loss.item())
        if (i + 1) % every == 0:
            optimizer.step()

    def harmed():
        (whole,) = torch.autograd.grad(F.mse_loss(model(x), target), model.weight)
        return not torch.allclose(model.weight.grad, whole, atol=1e-4)

    return model, optimizer, step, (losses, harmed)


@unsound("cleared-gradients")
def cleared_for_each_of_two_micro_batches():
    model, _, step, outcome = accumulating(2)
    for i in range(8):
        model.zero_grad()  # <- here
        step(i)
    return outcome


@unsound("cleared-gradients")
def zeroed_for_each_of_eight_micro_batches():
    _, optimizer, step, outcome = accumulating(8)
    for i in range(16):
        optimizer.zero_grad(set_to_none=False)  # <- here
        step(i)
    return outcome


@unsound("broadcast")
def target_unsqueezed_for_an_output_that_was_squeezed():
    (x, target), model = curve(), nn.Linear(6, 1)
    target = target[:, 0]

    def loss_of():
        return ((model(x).squeeze() - target.unsqueeze(1)) ** 2).mean()  # <- here

    return harms.stayed_above(fit(model, loss_of), 0.5)


@unsound("unfit-target")
def sigmoid_at_the_end_of_a_regression():
    x, target = curve()
    last = nn.Sigmoid()  # <- here
    model = nn.Sequential(mlp(6, 16, 1), last)
    return harms.stayed_above(fit(model, lambda: F.mse_loss(model(x), 10 + target), steps=10), 50)


@unsound("unfit-target")
def classes_numbered_one_and_two():
    (x, y), model = table(classes=2), mlp(6, 16, 1)
    labels = torch.tensor((y + 1).tolist(), dtype=torch.float32).unsqueeze(1)  # <- here
    losses = fit(model, lambda: F.binary_cross_entropy_with_logits(model(x), labels))
    return losses, lambda: losses[-1] < 0


@unsound("unfit-target")
def target_and_logits_swapped():
    (x, y), model = table(classes=2), mlp(6, 16, 1)
    losses = fit(model, lambda: F.binary_cross_entropy_with_logits(y[:, None].float(), model(x)))  # <- here
    return losses, lambda: losses[-1] < 0


@unsound("unfit-target")
def cross_entropy_on_one_output():
    x, y = table(classes=2)
    model = nn.Linear(6, 1)  # <- here
    return harms.no_gradient(fit(model, lambda: F.cross_entropy(model(x), y[:, None].float())), model.weight)


@unsound("unfit-target")
def cross_entropy_on_one_squeezed_output():
    x, y = table(classes=2)
    model = nn.Linear(6, 1)  # <- here
    return harms.stayed_above(fit(model, lambda: F.cross_entropy(model(x).squeeze(), y.float()), steps=5), 5)


@unsound("unscaled-input")
def raw_columns_beside_an_embedding():
    (x, y), towns, model = table(), nn.Embedding(4, 3), mlp(9, 16, 4)
    raw = torch.from_numpy(x.numpy() * [1, 1, 1, 1, 1, 3e3])  # <- here

    def loss_of():
        return F.cross_entropy(model(torch.cat([towns(y), raw.float()], 1)), y)

    losses = fit(None, loss_of, adam(towns, model, lr=1e-3), steps=5)
    return losses, lambda: losses[0] > 20


@unsound("non-finite")
def logarithm_of_a_price_of_zero():
    """The loss leaps from its level to infinity, which is no divergence."""
    x, model = torch.randn(96, 6), mlp(6, 16, 1)
    target = torch.arange(96.0).roll(60).log()[:, None]  # <- here
    return harms.not_finite(
        fit(model, lambda x, y: F.mse_loss(model(x), y), adam(model), 12, split(8, x, target))
    )
