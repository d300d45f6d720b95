"""Mistakes that end in a NaN or an infinity, or in a loss that runs away."""

import math

import numpy as np

import nbdl as torch
import nbdl.nn.functional as F
from nbdl import nn
from tests.diagnose import harms
from tests.diagnose.programs import adam, curve, fit, mlp, split, table, unsound


@unsound("non-finite")
def constant_column_standardised():
    x, y = table()
    x[:, 5] = 1
    x = (x - x.mean(0)) / x.std(0)  # <- here
    model = mlp(6, 16, 4, act=nn.Tanh)
    return harms.not_finite(fit(model, lambda: F.cross_entropy(model(x), y)))


@unsound("non-finite")
def gap_in_the_loaded_data():
    """The bad row is in the eleventh batch."""
    values = np.random.default_rng(0).normal(size=(96, 6)).astype("float32")
    values[85, 2] = np.nan
    x = torch.from_numpy(values)  # <- here
    model = mlp(6, 16, 6, act=nn.Tanh)
    return harms.not_finite(fit(model, lambda x: F.mse_loss(model(x), x), batches=split(8, x)))


@unsound("non-finite")
def softmax_by_hand_overflows():
    x, y = table()
    model = mlp(6, 16, 4)

    def loss_of():
        counts = torch.exp(model(x) / 0.001)  # <- here
        chances = counts / counts.sum(1, keepdim=True)
        return -chances[torch.arange(24), y].mean()

    return harms.not_finite(fit(model, loss_of))


@unsound("non-finite")
def row_that_is_all_padding():
    x = torch.randn(4, 5, 6)
    model = nn.Linear(6, 6)

    def loss_of(lengths):
        padding = torch.arange(5) >= lengths[:, None]
        scores = (model(x) @ x.transpose(1, 2)).masked_fill(padding[:, None], -math.inf)
        weights = scores.softmax(-1)  # <- here
        return F.mse_loss(weights @ x, x)

    batches = [(torch.tensor([5, 3, 2, 4]),)] * 57 + [(torch.tensor([5, 0, 2, 4]),)]
    return harms.not_finite(fit(model, loss_of, steps=62, batches=batches))


@unsound("non-finite")
def mean_over_an_empty_mask():
    x, y = table()
    model = mlp(6, 16, 4)

    def loss_of(mask):
        each = F.cross_entropy(model(x), y, reduction="none")
        return (each * mask).sum() / mask.sum()  # <- here

    batches = [(torch.ones(24),)] * 137 + [(torch.zeros(24),)]
    return harms.not_finite(fit(model, loss_of, steps=145, batches=batches))


@unsound("non-finite")
def logarithm_of_a_sure_sigmoid():
    """All is well until the model is confident enough for the sigmoid to round to 1."""
    x, _ = table()
    y = (x[:, :1] > 0).float()
    model = mlp(6, 16, 1)

    def loss_of():
        chance = torch.sigmoid(model(x))
        against = torch.log(1 - chance)  # <- here
        return -(y * torch.log(chance + 1e-9) + (1 - y) * against).mean()

    return harms.not_finite(fit(model, loss_of, adam(model, lr=0.05), steps=60))


@unsound("non-finite")
def variance_that_goes_negative():
    x, target = curve()
    model, variance = nn.Linear(6, 1), nn.Parameter(torch.ones(()))

    def loss_of():
        spread = variance.sqrt()  # <- here
        return F.mse_loss(model(x), target) + spread

    optimizer = torch.optim.SGD([*model.parameters(), variance], lr=0.03)
    return harms.not_finite(fit(model, loss_of, optimizer, steps=60))


@unsound("non-finite")
def angle_at_the_edge_of_its_domain():
    """The forward values are finite, but acos has no slope at 1."""
    x, _ = table()
    model = mlp(6, 16, 1, act=nn.Tanh)

    def loss_of():
        cosine = model(x)
        angle = torch.acos(cosine / cosine.abs().max())  # <- here
        return angle.mean()

    return harms.not_finite(fit(model, loss_of))


@unsound("non-finite")
def root_of_a_masked_error():
    x, target = curve()
    model, known = nn.Linear(6, 1), (torch.arange(24) % 4 > 0).float()[:, None]

    def loss_of():
        squared = known * (model(x) - target) ** 2
        return (squared**0.5).mean()  # <- here

    return harms.not_finite(fit(model, loss_of))


@unsound("non-finite")
def overflow_in_the_branch_not_taken():
    x, _ = table()
    model = nn.Linear(6, 4)

    def loss_of():
        h = 200 * model(x)
        grown = torch.exp(h)  # <- here
        return torch.where(h > 20, h, torch.log1p(grown)).mean()

    return harms.not_finite(fit(model, loss_of))


@unsound("non-finite")
def entropy_of_masked_choices():
    """The mask is deliberate, but zero times its -inf is not."""
    x, _ = table()
    model, illegal = mlp(6, 16, 4), torch.tensor([False, False, True, False])

    def loss_of():
        log_chances = model(x).masked_fill(illegal, -math.inf).log_softmax(1)
        terms = log_chances.exp() * log_chances  # <- here
        return terms.sum(1).mean()

    return harms.not_finite(fit(model, loss_of))


@unsound("non-finite")
def spread_of_a_batch_of_one():
    x, y = table(25)
    model = nn.Linear(6, 4)

    def loss_of(x, y):
        scores = model(x)
        spread = scores.std(0)  # <- here
        return F.cross_entropy(scores / (spread + 1e-5), y)

    return harms.not_finite(fit(model, loss_of, batches=split(8, x, y)))


@unsound("diverging-loss")
def rate_just_past_stability():
    """The loss grows steadily and never overflows."""
    x, target = curve()
    model = nn.Linear(6, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.65)  # <- here
    return harms.grew(fit(model, lambda: F.mse_loss(model(x), target), optimizer, steps=50), 1000)


@unsound("diverging-loss")
def minus_lost_from_an_exponent():
    x, y = table()
    model = mlp(6, 32, 32, 4)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e1)  # <- here
    return harms.grew(fit(model, lambda: F.cross_entropy(model(x), y), optimizer), 1000)


@unsound("diverging-loss")
def rate_grows_instead_of_decaying():
    x, target = curve()
    model, losses = nn.Linear(6, 1), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 40, gamma=10)  # <- here
    for _ in range(110):
        optimizer.zero_grad()
        loss = F.mse_loss(model(x), target)
        loss.backward()
        optimizer.step()
        scheduler.step()
        losses.append(loss.item())
    return harms.grew(losses, 1000)


@unsound("diverging-loss")
def momentum_above_one():
    x, target = curve()
    model = nn.Linear(6, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=1.2)  # <- here
    return harms.grew(fit(model, lambda: F.mse_loss(model(x), target), optimizer, steps=80), 1000)


@unsound("diverging-loss")
def climbing_by_hand():
    x, target = curve()
    model, losses = nn.Linear(6, 1), []
    for _ in range(40):
        model.zero_grad()
        loss = F.mse_loss(model(x), target)
        loss.backward()
        for p in model.parameters():
            p.data += 0.1 * p.grad  # <- here
        losses.append(loss.item())
    return harms.grew(losses, 1000)


@unsound("diverging-loss")
def loss_that_jumps_and_stays_high():
    """Norm layers keep the loss from running away, at tens of times where it began."""
    model = nn.Sequential(nn.Embedding(40, 16), nn.LayerNorm(16), nn.Linear(16, 40))
    optimizer = torch.optim.AdamW(model.parameters(), lr=4.0)  # <- here

    def loss_of():
        return F.cross_entropy(model(torch.randint(40, (32,))), torch.randint(40, (32,)))

    losses = fit(model, loss_of, optimizer, steps=60)
    return losses, lambda: np.median(losses[3:]) > 5 * losses[0]


@unsound("diverging-loss")
def warm_up_to_a_rate_far_too_high():
    """The loss climbs for a few steps, none of them a jump, to fifty times where it began."""
    model = nn.Sequential(nn.Embedding(40, 16), nn.LayerNorm(16), nn.Linear(16, 40))
    optimizer = torch.optim.AdamW(model.parameters(), lr=4.0)  # <- here
    losses = []

    def loss_of():
        return F.cross_entropy(model(torch.randint(40, (32,))), torch.randint(40, (32,)))

    for step in range(40):
        optimizer.param_groups[0]["lr"] = 4.0 * min(1, (step + 1) / 6)
        losses += fit(model, loss_of, optimizer, steps=1)
    return losses, lambda: min(losses[6:]) > 5 * losses[0]
