"""Tables of data: skewed and sorted targets, gaps, and loops that look like a mistaken accumulation."""

import nbdl as torch
import nbdl.nn.functional as F
from nbdl import nn
from tests.diagnose.programs import adam, curve, fit, mlp, sound, split


def on_batches(model, loss, batches, optimizer, steps):
    return fit(model, lambda x, y: loss(model(x), y), optimizer, steps, batches)


@sound
def heavy_tailed_targets_in_sorted_order():
    x, target = curve(320)
    target, order = (3 * target[:, 0]).exp().sort()
    model = mlp(6, 16, 1)
    return on_batches(model, F.mse_loss, split(8, x[order], target[:, None]), adam(model, lr=0.05), 90)


@sound
def claims_that_are_mostly_zero():
    x, model = torch.randn(400, 6), mlp(6, 16, 1)
    target = torch.zeros(400, 1)
    target[160:200] = 1000 * 2 ** torch.linspace(0, 8, 40)[:, None]
    return on_batches(model, F.huber_loss, split(8, x, target), adam(model), 60)


@sound
def energy_distance_between_two_samples():
    noise, real, model = torch.randn(16, 6), torch.randn(16), mlp(6, 16, 1)

    def loss_of():
        fake = model(noise).squeeze(1)
        return 2 * (fake[:, None] - real).abs().mean() - (fake[:, None] - fake).abs().mean()

    return fit(model, loss_of, steps=5)


@sound
def missing_targets_marked_by_minus_one():
    x, model = torch.randn(24, 6), mlp(6, 16, 4)
    target = torch.where(x[:, 2:] > 0, (x[:, :4] > 0).float(), -1)

    def loss_of():
        logits = model(x)
        each = F.binary_cross_entropy_with_logits(logits, target, reduction="none")
        return ((each + (logits.sigmoid() - target) ** 2) * (target >= 0)).mean()

    return fit(model, loss_of, steps=5)


@sound
def one_list_ranked_by_cross_entropy():
    (x, target), model = curve(), mlp(6, 16, 1)
    return fit(model, lambda: F.cross_entropy(model(x)[:, 0], target[:, 0].softmax(0)), steps=5)


@sound
def raw_columns_with_a_norm_after_the_relu():
    x, target = curve()
    model = nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.BatchNorm1d(16), nn.Linear(16, 1))
    return fit(model, lambda: F.mse_loss(model(200 * x), target), adam(model), steps=5)


@sound
def gradients_of_each_task_combined_by_hand():
    (x, target), model, losses = curve(), mlp(6, 16, 2), []
    optimizer = adam(model)
    for _ in range(6):
        kept = []
        for task in range(2):
            optimizer.zero_grad()
            loss = F.mse_loss(model(x)[:, task], target[:, 0])
            loss.backward()
            kept.append([p.grad.sign() for p in model.parameters()])
        for p, first, second in zip(model.parameters(), *kept, strict=True):
            p.grad.mul_(first == second)
        optimizer.step()
        losses.append(loss.item())
    return losses


@sound
def first_batches_only_warm_the_norm_up():
    (x, target), losses = curve(), []
    model = nn.Sequential(nn.BatchNorm1d(6), mlp(6, 16, 1))
    optimizer = adam(model)
    for step in range(12):
        optimizer.zero_grad()
        loss = F.mse_loss(model(x), target)
        loss.backward()
        if step >= 5:
            optimizer.step()
        losses.append(loss.item())
    return losses
