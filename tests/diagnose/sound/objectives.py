"""Losses that broadcast, compare samples, or take probabilities, all on purpose."""

import math

import nbdl as torch
import nbdl.nn.functional as F
from nbdl import nn
from tests.diagnose.programs import adam, curve, fit, images, mlp, sound, table


@sound
def simclr():
    x, _ = table(8)
    model = mlp(6, 16, 8)

    def loss_of():
        z = F.normalize(model(torch.cat([x, x]) + 0.1 * torch.randn(16, 6)), dim=1)
        similar = (z @ z.T / 0.2).masked_fill(torch.eye(16, dtype=torch.bool), -math.inf)
        return F.cross_entropy(similar, torch.arange(16).roll(8))

    return fit(model, loss_of)


@sound
def clip():
    """The second softmax runs down the columns, which are samples too."""
    (pictures, _), (captions, _) = table(8), table(8)
    model = nn.ModuleList([mlp(6, 16, 8), mlp(6, 16, 8)])

    def loss_of():
        similar = 5 * F.normalize(model[0](pictures)) @ F.normalize(model[1](captions)).t()
        return -(similar.log_softmax(1).diag() + similar.log_softmax(0).diag()).mean() / 2

    return fit(model, loss_of)


@sound
def hardest_triplets():
    x, y = table(16, classes=2)
    model = mlp(6, 16, 4)

    def loss_of():
        z = model(x)
        distance = ((z[:, None] - z[None]) ** 2).sum(-1).clamp(min=1e-12).sqrt()
        same = y.unsqueeze(1) == y
        nearest_other = distance.masked_fill(same, math.inf).amin(1)
        return F.relu((distance * same).amax(1) - nearest_other + 0.2).mean()

    return fit(model, loss_of)


@sound
def pairwise_ranking():
    """A column of scores minus the same scores as a row."""
    x, target = curve()
    model = mlp(6, 16, 1)

    def loss_of():
        scores = model(x)
        better = (target - target.squeeze(1) > 0).float()
        return (F.softplus(-(scores - scores.squeeze(1))) * better).mean()

    return fit(model, loss_of)


@sound
def matching_two_point_clouds():
    x, _ = table(12)
    cloud, model = torch.randn(12), mlp(6, 16, 1)

    def loss_of():
        gaps = (model(x) - cloud[None, :]) ** 2
        return gaps.min(0).values.mean() + gaps.min(1).values.mean()

    return fit(model, loss_of, adam(model))


@sound
def kernel_discrepancy():
    (x, _), wanted = table(12), torch.randn(12, 2)
    model = mlp(6, 16, 2)

    def kernel(a, b):
        return torch.exp(-((a * a).sum(1, keepdim=True) + (b * b).sum(1) - 2 * a @ b.t())).mean()

    def loss_of():
        z = model(x)
        return kernel(z, z) - 2 * kernel(z, wanted) + kernel(wanted, wanted)

    return fit(model, loss_of)


@sound
def as_many_outputs_as_rows():
    """A batch of six with six features: a row of biases and a column of weights broadcast rightly."""
    x, _ = table(6)
    model, offset, weights = mlp(6, 6, 6), torch.randn(6), torch.rand(6, 1)
    return fit(model, lambda: (weights * (model(x) + offset - x) ** 2).mean())


@sound
def barlow_twins():
    x, _ = table()
    model = mlp(6, 16, 4)

    def loss_of():
        a, b = (model(x + 0.1 * torch.randn_like(x)) for _ in range(2))
        a, b = (a - a.mean(0)) / a.std(0), (b - b.mean(0)) / b.std(0)
        return ((a.T @ b / 24 - torch.eye(4)) ** 2).sum()

    return fit(model, loss_of, adam(model))


@sound
def mixup():
    x, y = table()
    model = mlp(6, 16, 4)

    def loss_of():
        order, share = torch.randperm(24), torch.rand(())
        scores = model[2](share * model[:2](x) + (1 - share) * model[:2](x)[order])
        return share * F.cross_entropy(scores, y) + (1 - share) * F.cross_entropy(scores, y[order])

    return fit(model, loss_of)


@sound
def focal_and_dice():
    x, _ = images(4)
    truth = (x > 0.7).float()
    model = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.ReLU(), nn.Conv2d(4, 1, 1))
    nn.init.constant_(model[2].bias, -4.6)

    def loss_of():
        scores = model(x)
        chance = scores.sigmoid()
        plain = F.binary_cross_entropy_with_logits(scores, truth, reduction="none")
        dice = 2 * (chance * truth).sum() / (chance.sum() + truth.sum())
        return ((chance - truth).detach() ** 2 * plain).mean() + 1 - dice

    return fit(model, loss_of, adam(model), steps=20)


@sound
def log_softmax_into_cross_entropy():
    """Needless but harmless, since a second log_softmax changes nothing."""
    x, y = table()
    model = nn.Sequential(mlp(6, 16, 4), nn.LogSoftmax(dim=1))
    return fit(model, lambda: F.cross_entropy(model(x), y))


@sound
def logarithm_of_averaged_probabilities():
    x, y = table()
    members = nn.ModuleList(mlp(6, 8, 4) for _ in range(3))

    def loss_of():
        chances = torch.stack([member(x).softmax(1) for member in members]).mean(0)
        return F.cross_entropy(torch.log(chances + 1e-9), y)

    return fit(members, loss_of, steps=20)


@sound
def bounded_logits():
    """Scores are capped with tanh, and gated by a sigmoid."""
    x, y = table()
    model = mlp(6, 16, 8)
    return fit(model, lambda: F.cross_entropy(30 * torch.tanh(F.glu(model(x)) / 30), y))


@sound
def mixture_density():
    x, target = curve()
    model = mlp(6, 16, 9, act=nn.Tanh)

    def loss_of():
        shares, means, log_spreads = model(x).chunk(3, 1)
        density = -0.5 * ((target - means) / log_spreads.exp()) ** 2 - log_spreads
        return -(shares.log_softmax(1) + density).logsumexp(1).mean()

    return fit(model, loss_of, adam(model), steps=50)


@sound
def missing_values():
    """The data holds NaN for what was not measured, and it is dealt with before any arithmetic."""
    x, target = curve()
    x[::5, 2], target[::4] = math.nan, math.nan
    model = mlp(6, 16, 1)

    def loss_of():
        known = ~target.isnan()
        return F.mse_loss(model(torch.nan_to_num(x))[known], target[known])

    return fit(model, loss_of, steps=20)


@sound
def guarded_logarithm():
    x, _ = table()
    model, counts = mlp(6, 16, 4), torch.tensor([3.0, 0.0, 5.0, 1.0])

    def loss_of():
        weights = 1 / counts
        weights[weights.isinf()] = 0
        rate = F.relu(model(x))
        safe = torch.where(rate > 0, rate, torch.ones_like(rate))
        return (weights * (rate - torch.where(rate > 0, safe.log(), 0.0))).mean()

    return fit(model, loss_of, adam(model, lr=1e-3))


@sound
def terms_balanced_by_their_values():
    x, y = table()
    model = nn.ModuleDict({"body": mlp(6, 16, 8), "label": nn.Linear(8, 4), "copy": nn.Linear(8, 6)})

    def loss_of():
        h = model.body(x)
        first, second = F.cross_entropy(model.label(h), y), F.mse_loss(model["copy"](h), x)
        return first / first.item() + second * (first / second).detach()

    return fit(model, loss_of, adam(model), steps=20)


@sound
def stable_softmax_by_hand():
    x, y = table()
    model = mlp(6, 16, 4)

    def loss_of():
        scores = model(x)
        counts = (scores - scores.max(1, keepdim=True).values.detach()).exp()
        return -(counts / counts.sum(1, keepdim=True))[torch.arange(24), y].log().mean()

    return fit(model, loss_of)


@sound
def physics_informed():
    """The loss holds derivatives of the network, and grad() is called without any clearing."""
    model = mlp(1, 16, 1, act=nn.Tanh)

    def loss_of():
        t = torch.rand(16, 1, requires_grad=True)
        u = model(t)
        (slope,) = torch.autograd.grad(u, t, torch.ones_like(u), create_graph=True)
        return ((slope + u) ** 2).mean() + ((model(torch.zeros(1, 1)) - 1) ** 2).sum()

    return fit(model, loss_of, adam(model))


@sound
def survival_analysis():
    """The partial likelihood sums over the samples still at risk."""
    x, _ = table()
    model, died = mlp(6, 16, 1), (torch.arange(24) % 3 > 0).float()

    def loss_of():
        risk = model(x).squeeze(1)
        return -((risk - risk.exp().cumsum(0).log()) * died).sum() / died.sum()

    return fit(model, loss_of)


@sound
def attention_over_a_bag():
    """The rows are the instances of one bag, so the softmax runs down them."""
    bags = [(torch.randn(10, 6) + label, torch.tensor([label])) for label in (0, 1)]
    model = nn.ModuleDict({"embed": mlp(6, 8, 8), "score": nn.Linear(8, 1), "out": nn.Linear(8, 2)})

    def loss_of(bag, label):
        h = model.embed(bag)
        return F.cross_entropy(model.out(model.score(h).softmax(0).T @ h), label)

    return fit(model, loss_of, batches=bags)


@sound
def error_rate_with_the_gradient_of_a_smooth_loss():
    (x, y), model = table(), mlp(6, 16, 4)

    def loss_of():
        scores = model(x)
        smooth, rate = F.cross_entropy(scores, y), (scores.argmax(1) != y).float().mean()
        return rate + smooth - smooth.detach()

    return fit(model, loss_of)


@sound
def logged_loss_and_a_scheduled_constant():
    (x, y), model, log = table(), mlp(6, 16, 4), []

    def loss_of():
        loss = F.cross_entropy(model(x), y)
        log.append(loss.item())
        return loss + 1 / len(log)

    return fit(model, loss_of)
