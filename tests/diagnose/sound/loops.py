"""Training loops that clear, step, log and evaluate in less usual orders."""

import copy

import nbdl as torch
import nbdl.nn.functional as F
from nbdl import nn
from nbdl.optim import lr_scheduler
from nbdl.utils.data import DataLoader, TensorDataset
from tests.diagnose.programs import adam, compiled, curve, fit, mlp, sound, split, table


@sound
def gradient_accumulation():
    x, y = table(48)
    model = compiled(mlp(6, 16, 4))
    optimizer, losses = adam(model), []
    for number, (rows, labels) in enumerate(split(4, x, y) * 6, 1):
        loss = F.cross_entropy(model(rows), labels) / 12
        loss.backward()
        if number % 12 == 0:
            optimizer.step()
            optimizer.zero_grad()
        losses.append(loss.item())
    return losses


@sound
def cleared_between_forward_and_backward():
    x, y = table()
    model = mlp(6, 16, 4)
    optimizer = adam(model)

    @compiled
    def step():
        loss = F.cross_entropy(model(x), y)
        optimizer.zero_grad(set_to_none=False)
        loss.backward()
        optimizer.step()
        return loss

    return [step().item() for _ in range(30)]


@sound
def cleared_by_hand():
    x, y = table()
    model = mlp(6, 16, 4)
    optimizer, losses = adam(model), []
    for step in range(30):
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        for p in model.parameters():
            if step < 10:
                p.grad = None
            elif step < 20:
                p.grad.data.zero_()
            else:
                p.grad *= 0
        losses.append(loss.item())
    return losses


@sound
def manual_descent():
    x, target = curve()
    weight, bias = torch.zeros(6, 1, requires_grad=True), torch.zeros(1, requires_grad=True)

    @compiled
    def step():
        loss = ((x @ weight + bias - target) ** 2).mean()
        loss.backward()
        with torch.no_grad():
            for p in (weight, bias):
                p -= 0.1 * p.grad
                p.grad.zero_()
        return loss

    return [step().item() for _ in range(30)]


@sound
def manual_descent_through_data():
    x, y = table()
    model, losses = mlp(6, 16, 4), []
    for _ in range(30):
        model.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        for p in model.parameters():
            p.data = p.data - 0.1 * p.grad.data
        losses.append(loss.item())
    return losses


@sound
def two_optimizers_for_one_loss():
    x, y = table()
    model = mlp(6, 16, 4)
    optimizers = adam(model[0]), torch.optim.SGD(model[2].parameters(), lr=0.1, momentum=0.9)

    @compiled
    def step():
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        return loss

    return [step().item() for _ in range(30)]


@sound
def two_backward_calls_over_one_trunk():
    x, y = table()
    trunk, label, rebuild = mlp(6, 16, 8), nn.Linear(8, 4), nn.Linear(8, 6)
    optimizer, losses = adam(trunk, label, rebuild), []
    for _ in range(25):
        optimizer.zero_grad()
        h = trunk(x)
        F.mse_loss(rebuild(h), x).backward(retain_graph=True)
        loss = F.cross_entropy(label(h), y)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


@sound
def backward_in_two_stages():
    """The graph is cut in the middle, and the gradient carried across by hand."""
    x, y = table()
    front, back = mlp(6, 16, 8), mlp(8, 8, 4)
    optimizer, losses = adam(front, back), []
    for _ in range(25):
        optimizer.zero_grad()
        sent = front(x)
        received = sent.detach().requires_grad_()
        loss = F.cross_entropy(back(received), y)
        loss.backward()
        sent.backward(received.grad)
        optimizer.step()
        losses.append(loss.item())
    return losses


@sound
def sharpness_aware():
    """The first gradient only finds a nearby point, and is cleared without a step."""
    x, y = table()
    model = mlp(6, 16, 4)
    optimizer, losses = adam(model), []
    for _ in range(20):
        F.cross_entropy(model(x), y).backward()
        nudges = [0.05 * p.grad / (p.grad.norm() + 1e-12) for p in model.parameters()]
        for p, nudge in zip(model.parameters(), nudges, strict=True):
            p.data += nudge
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        for p, nudge in zip(model.parameters(), nudges, strict=True):
            p.data -= nudge
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


@sound
def lbfgs():
    x, target = curve()
    model, losses = mlp(6, 8, 1, act=nn.Tanh), []
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=8, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        loss = F.mse_loss(model(x), target)
        loss.backward()
        losses.append(loss.item())
        return loss

    for _ in range(3):
        optimizer.step(closure)
    return losses


@sound
def gradient_scaler():
    x, target = curve()
    model, losses = mlp(6, 16, 1), []
    optimizer = adam(model)
    scaler = torch.amp.GradScaler(enabled=False)
    for _ in range(25):
        optimizer.zero_grad()
        loss = F.mse_loss(model(x), target, reduction="sum")
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.item())
    return losses


@sound
def loss_scaled_by_hand():
    """The gradients are in the millions until they are divided again."""
    x, target = curve()
    model, losses = mlp(6, 16, 1), []
    optimizer = adam(model)
    for _ in range(25):
        optimizer.zero_grad()
        loss = F.mse_loss(model(x), target, reduction="sum")
        (loss * 65536).backward()
        for p in model.parameters():
            p.grad /= 65536
        optimizer.step()
        losses.append(loss.item())
    return losses


@sound
def adversarial_training():
    x, y = table()
    model = nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 4))
    optimizer, losses = adam(model), []
    for _ in range(12):
        model.eval()
        hard = x.clone()
        for _ in range(3):
            hard.requires_grad_()
            F.cross_entropy(model(hard), y).backward()
            hard = (hard + 0.03 * hard.grad.sign()).detach()
        model.train()
        optimizer.zero_grad()
        loss = F.cross_entropy(model(hard), y)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


@sound
def optimising_the_input():
    """The model is in eval mode, and its gradients pile up with nobody to use them."""
    model = nn.Sequential(nn.Linear(6, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(), nn.Linear(16, 4))
    model.eval()
    dream = torch.randn(1, 6, requires_grad=True)
    return fit(model, lambda: -model(dream)[0, 2], torch.optim.Adam([dream], lr=0.1))


@sound
def saliency_maps():
    x, y = table()
    model = nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 4))
    losses = fit(model, lambda: F.cross_entropy(model(x), y), steps=10)
    model.eval()
    for row in x:
        row = row.clone().requires_grad_()
        scores = model(row)
        scores[scores.argmax()].backward()
        losses.append(row.grad.abs().max().item())
    return losses


@sound
def meta_learning():
    start = [torch.zeros(6, 1, requires_grad=True), torch.zeros(1, requires_grad=True)]

    def loss_of():
        x, target = curve(16)
        inner = F.mse_loss(x[:8] @ start[0] + start[1], target[:8])
        slopes = torch.autograd.grad(inner, start, create_graph=True)
        weight, bias = (p - 0.1 * slope for p, slope in zip(start, slopes, strict=True))
        return F.mse_loss(x[8:] @ weight + bias, target[8:])

    return fit(None, loss_of, torch.optim.Adam(start, lr=0.05))


@sound
def logging_everything():
    x, y = table()
    model = mlp(6, 16, 4)
    optimizer, log, total, kept = adam(model), [], 0.0, []
    for _ in range(30):
        scores = model(x)
        penalty = sum((p**2).sum() for p in model.parameters())
        log += [penalty.item(), model[0].weight.norm().item(), (scores.argmax(1) == y).float().mean().item()]
        log.append(float(scores.detach().numpy().max()))
        loss = F.cross_entropy(scores, y) + 1e-3 * penalty
        total += loss.item() * len(x)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        kept.append(loss)
    return [*log, total, *(loss.item() for loss in kept)]


@sound
def epochs_with_validation():
    x, y = table(45)
    loader = DataLoader(TensorDataset(x[:34], y[:34]), batch_size=8, shuffle=True)
    model = nn.Sequential(nn.Linear(6, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.2), nn.Linear(16, 4))
    optimizer, losses, best = adam(model), [], torch.tensor(float("inf"))
    plateau = lr_scheduler.ReduceLROnPlateau(optimizer, patience=0)
    for _ in range(5):
        model.train()
        losses += fit(model, lambda x, y: F.cross_entropy(model(x), y), optimizer, 5, list(loader))
        model.eval()
        with torch.no_grad():
            loss = sum(F.cross_entropy(model(rows), labels) for rows, labels in split(5, x[34:], y[34:]))
        plateau.step(loss)
        if loss < best:
            best, weights = torch.minimum(best, loss), copy.deepcopy(model.state_dict())
    model.load_state_dict(weights)
    return losses


@sound
def evaluation_that_forgets_its_graphs():
    """There is no no_grad(), but only numbers are kept."""
    x, y = table(120)
    model = mlp(6, 16, 4)
    losses = fit(model, lambda: F.cross_entropy(model(x), y), steps=10)
    model.eval()
    guesses = [model(rows).argmax(1) for rows in x.split(2)]
    losses += [F.cross_entropy(model(rows), labels).item() for rows, labels in split(2, x, y)]
    return [*losses, (torch.cat(guesses) == y).float().mean().item()]


@sound
def cross_validation():
    """The same lines make a new model and a new optimizer for each fold, and the loss starts again."""
    x, y = table()
    losses = []
    for fold in range(3):
        rest = torch.arange(24) % 3 != fold
        model = mlp(6, 16, 4)
        optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
        for _ in range(25):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(x[rest]), y[rest])
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    return losses


@sound
def resumed_from_a_checkpoint():
    x, y = table()
    model = mlp(6, 16, 4)
    optimizer = adam(model)
    losses = fit(model, lambda: F.cross_entropy(model(x), y), optimizer, steps=12)
    saved = copy.deepcopy((model.state_dict(), optimizer.state_dict()))
    model = mlp(6, 16, 4).double()
    optimizer = adam(model)
    model.load_state_dict(saved[0])
    optimizer.load_state_dict(saved[1])
    return losses + fit(model, lambda: F.cross_entropy(model(x.double()), y), optimizer, steps=12)


@sound
def federated_averaging():
    x, y = table()
    server, losses = mlp(6, 16, 4), []
    for _ in range(3):
        clients = [copy.deepcopy(server) for _ in range(2)]
        for client, batch in zip(clients, split(12, x, y), strict=True):
            losses += fit(client, lambda x, y, net=client: F.cross_entropy(net(x), y), None, 5, [batch])
        states = [client.state_dict() for client in clients]
        server.load_state_dict({name: (states[0][name] + states[1][name]) / 2 for name in states[0]})
    return losses


def scheduled(make_scheduler, steps):
    x, y = table(64)
    model, losses, batches = mlp(6, 16, 4), [], split(8, x, y)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3, momentum=0.8)
    scheduler = make_scheduler(optimizer)
    for step in range(steps):
        rows, labels = batches[step % 8]
        optimizer.zero_grad()
        loss = F.cross_entropy(model(rows), labels)
        loss.backward()
        optimizer.step()
        scheduler.step()
        losses.append(loss.item())
    return losses


@sound
def warm_up_from_zero():
    return scheduled(lambda optimizer: lr_scheduler.LambdaLR(optimizer, lambda t: min(1, t / 200)), 50)


@sound
def cyclic_rate():
    return scheduled(lambda optimizer: lr_scheduler.CyclicLR(optimizer, 1e-3, 0.2, step_size_up=12), 80)


@sound
def warm_restarts():
    return scheduled(lambda optimizer: lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 24), 80)


@sound
def one_row_at_a_time():
    """The loss of single rows swings over several orders of magnitude."""
    x, target = curve(40)
    model = mlp(6, 16, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02)
    return fit(model, lambda x, target: F.mse_loss(model(x), target), optimizer, 120, split(1, x, target))


@sound
def curriculum():
    """The task is made harder twice, and the loss jumps each time before it falls again."""
    x, target = curve()
    model, losses = nn.Linear(6, 1), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for scale in (0.1, 2.0, 10.0):
        losses += fit(model, lambda goal: F.mse_loss(model(x), goal), optimizer, 25, [(scale * target,)])
    return losses


@sound
def annealed_penalty():
    """The loss rises throughout, because the weight of one term does."""
    x, y = table()
    model = mlp(6, 16, 4)

    def loss_of(weight):
        scores = model(x)
        return F.cross_entropy(scores, y) - weight * scores.log_softmax(1).mean()

    return fit(model, loss_of, adam(model), 50, [(step / 10,) for step in range(50)])


@sound
def error_that_is_handled():
    """The program tries a size that fails, and carries on with another."""
    x, y = table()
    for width in (5, 6):
        model = mlp(width, 16, 4)
        try:
            model(x)
        except RuntimeError:
            continue
    return fit(model, lambda: F.cross_entropy(model(x), y))
