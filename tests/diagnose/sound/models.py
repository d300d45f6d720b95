"""Models with frozen, idle, silent or unusually scaled parts."""

import copy

import nbdl as torch
import nbdl.nn.functional as F
from nbdl import nn
from tests.diagnose.programs import adam, compiled, curve, fit, images, mlp, sound, split, table


def regularised():
    return nn.Sequential(nn.Linear(6, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.2), nn.Linear(16, 4))


@sound
def frozen_backbone():
    """The optimizer is given every parameter, frozen or not."""
    x, y = table()
    model = nn.Sequential(regularised().requires_grad_(False).eval(), nn.Linear(4, 4))
    return fit(model, lambda: F.cross_entropy(model(x), y))


@sound
def only_the_head_is_optimised():
    """The body was trained before, and is left out of the second optimizer without being frozen."""
    x, y = table()
    model = mlp(6, 16, 4)
    losses = fit(model, lambda: F.cross_entropy(model(x), y), steps=15)
    model[2] = nn.Linear(16, 2)
    return losses + fit(model, lambda: F.cross_entropy(model(x), y % 2), adam(model[2]))


@sound
def features_under_no_grad():
    x, y = table()
    body, head = regularised().eval(), nn.Linear(4, 4)

    def loss_of():
        with torch.no_grad():
            features = body(x)
        return F.cross_entropy(head(features), y)

    return fit(head, loss_of)


@sound
def gradual_unfreezing():
    x, y = table()
    model = mlp(6, 16, 16, 4).requires_grad_(False)
    optimizer, losses = adam(model), []
    for layer in (4, 2, 0):
        model[layer].requires_grad_(True)
        losses += fit(model, lambda: F.cross_entropy(model(x), y), optimizer, steps=15)
    return losses


@sound
def frozen_batch_norm():
    x, y = table()
    model = regularised()
    losses = fit(model, lambda: F.cross_entropy(model(x), y), steps=10)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm1d):
            module.eval()
    return losses + fit(model, lambda: F.cross_entropy(model(x), y))


@sound
def monte_carlo_dropout():
    x, y = table()
    model = regularised()
    losses = fit(model, lambda: F.cross_entropy(model(x), y), steps=15)
    model.eval()
    model[3].train()
    with torch.no_grad():
        draws = torch.stack([model(x).softmax(1) for _ in range(20)])
    return [*losses, draws.std(0).mean().item()]


@sound
def averaged_weights():
    """update_bn runs the model in training mode without gradients, to refresh its statistics."""
    x, y = table()
    model = regularised()
    average, optimizer, losses = torch.optim.swa_utils.AveragedModel(model), adam(model), []
    for _ in range(4):
        losses += fit(model, lambda: F.cross_entropy(model(x), y), optimizer, steps=5)
        average.update_parameters(model)
    torch.optim.swa_utils.update_bn(split(8, x, y), average)
    with torch.inference_mode():
        return [*losses, F.cross_entropy(average.eval()(x), y).item()]


@sound
def shape_found_by_a_trial_run():
    x, y = images()
    body = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout2d(0.1), nn.Flatten())
    with torch.no_grad():
        width = body(torch.zeros(2, 1, 8, 8)).shape[1]
    model = nn.Sequential(body, nn.Linear(width, 4))
    return fit(model, lambda: F.cross_entropy(model(x), y), adam(model), steps=20)


@sound
def eval_mode_that_changes_nothing():
    """Neither mode is ever set rightly, but no layer cares."""
    x, y = table()
    model = nn.Sequential(nn.Linear(6, 16), nn.LayerNorm(16), nn.Dropout(0.0), nn.Linear(16, 4))
    losses = fit(model, lambda: F.cross_entropy(model(x), y), steps=15)
    with torch.no_grad():
        losses.append(F.cross_entropy(model(x), y).item())
    model.eval()
    return losses + fit(model, lambda: F.cross_entropy(model(x), y), steps=15)


@sound
def mixture_of_experts():
    """Routing is by topk, and an expert with no rows gets no gradient in that step."""
    x, y = table()
    router, experts = nn.Linear(6, 4), nn.ModuleList(nn.Linear(6, 4) for _ in range(4))

    def loss_of(x, y):
        chances = router(x).softmax(1)
        weight, chosen = chances.topk(1, dim=1)
        scores = torch.zeros(len(x), 4)
        for number, expert in enumerate(experts):
            rows = (chosen[:, 0] == number).nonzero().squeeze(1)
            if len(rows):
                scores[rows] = weight[rows] * expert(x[rows])
        load = F.one_hot(chosen[:, 0], 4).float().mean(0)
        return F.cross_entropy(scores, y) + 0.1 * (load * chances.mean(0)).sum()

    return fit(experts, loss_of, adam(router, experts), batches=split(6, x, y), steps=16)


@sound
def one_head_for_each_task():
    x, y = table()
    model = nn.ModuleDict({"body": mlp(6, 16, 8), "heads": nn.ModuleList(nn.Linear(8, 4) for _ in range(3))})
    tasks = [(0,)] * 4 + [(1,)] * 4 + [(2,)] * 4
    return fit(model, lambda task: F.cross_entropy(model.heads[task](model.body(x)), y), batches=tasks)


@sound
def stochastic_depth():
    x, y = table()
    model = nn.ModuleList([*(mlp(6, 8, 6) for _ in range(3)), nn.Linear(6, 4)])

    def loss_of(dropped):
        h = x
        for number, block in enumerate(model[:3]):
            h = h if number == dropped else h + block(h)
        return F.cross_entropy(model[3](h), y)

    return fit(model, loss_of, batches=[(2,), (2,), (2,), (0,), (1,)])


@sound
def low_rank_adapter():
    """One factor starts at zero, so at first the other has a zero gradient."""
    x, y = table()
    base = nn.Linear(6, 4).requires_grad_(False)
    adapter = nn.Sequential(nn.Linear(6, 2, bias=False), nn.Linear(2, 4, bias=False))
    nn.init.zeros_(adapter[1].weight)
    return fit(adapter, lambda: F.cross_entropy(base(x) + adapter(x), y), adam(adapter, lr=1e-4))


@sound
def zero_initialised_residuals():
    x, y = table()
    blocks = nn.ModuleList(nn.Sequential(mlp(6, 8, 6), nn.BatchNorm1d(6)) for _ in range(3))
    head, scale = nn.Linear(6, 4), nn.Parameter(torch.full((6,), 1e-5))
    for module in (blocks[0][1], blocks[1][1], head):
        nn.init.zeros_(module.weight)

    def loss_of():
        h = x + blocks[0](x)
        h = h + blocks[1](h)
        return F.cross_entropy(head(h + scale * blocks[2](h)), y)

    optimizer = torch.optim.AdamW([*blocks.parameters(), *head.parameters(), scale], lr=1e-3)
    return fit(head, loss_of, optimizer, steps=20)


@sound
def raw_pixels_scaled_by_the_model():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 4))

        def forward(self, pixels):
            return self.body(pixels / 255)

    x, y = images()
    pixels, model = (x * 255).round(), Net()
    return fit(model, lambda: F.cross_entropy(model(pixels), y), steps=20)


@sound
def raw_columns_into_batch_norm():
    x, y = table()
    raw = x * torch.tensor([1, 10, 100, 1e3, 1e4, 5]) + 500
    model = nn.Sequential(nn.BatchNorm1d(6), mlp(6, 16, 4))
    return fit(model, lambda: F.cross_entropy(model(raw), y))


@sound
def running_normaliser():
    class Normaliser(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("scale", torch.ones(16))

        def forward(self, h):
            self.scale = 0.9 * self.scale + 0.1 * h.detach().std(0)
            return (h - h.mean(0).detach()) / self.scale

    x, y = table()
    model = nn.Sequential(nn.Linear(6, 16), Normaliser(), nn.ReLU(), nn.Linear(16, 4))
    return fit(model, lambda: F.cross_entropy(model(x), y))


@sound
def sparse_autoencoder():
    """Nearly every activation is zero, yet each unit fires for some row."""
    x, _ = table(64)
    encoder, decoder = nn.Linear(6, 32), nn.Linear(32, 6)
    nn.init.constant_(encoder.bias, -0.7)

    def loss_of():
        code = F.relu(encoder(x))
        return F.mse_loss(decoder(code), x) + 0.01 * code.mean()

    return fit(encoder, loss_of, adam(encoder, decoder))


@sound
def confident_classifier():
    """The task is solved: the last sigmoid saturates, and the loss and gradients all but vanish."""
    x, _ = table()
    y = (x[:, :1] > 0).float()
    x = x + torch.cat([4 * y - 2, torch.zeros(24, 5)], 1)
    model = nn.Sequential(mlp(6, 16, 1), nn.Sigmoid())
    return fit(model, lambda: F.binary_cross_entropy(model(x), y), adam(model, lr=0.05), steps=100)


@sound
def pruned_weights():
    x, y = table()
    model = mlp(6, 32, 4)
    keep = (model[0].weight.abs() > model[0].weight.abs().median()).float()
    model[0].weight.data.mul_(keep)
    model[0].weight.register_hook(lambda grad: grad * keep)
    return fit(model, lambda: F.cross_entropy(model(x), y))


@sound
def list_that_is_registered_too():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(6, 8), nn.Linear(8, 4)
            self.order = [self.first, nn.Tanh(), self.second]
            self.losses = {"label": nn.CrossEntropyLoss()}

        def forward(self, h, y):
            for layer in self.order:
                h = layer(h)
            return self.losses["label"](h, y)

    x, y = table()
    model = Net()
    return fit(model, lambda: model(x, y))


@sound
def teacher_hidden_in_a_list():
    """A frozen network is kept out of the parameters and the checkpoint on purpose."""

    class Perceptual(nn.Module):
        def __init__(self):
            super().__init__()
            self.net, self.judge = mlp(6, 16, 6), [mlp(6, 8, 8).requires_grad_(False)]

        def forward(self, x):
            return F.l1_loss(self.judge[0](self.net(x)), self.judge[0](x))

    x, _ = table()
    model = Perceptual()
    return fit(model, lambda: model(x))


@sound
def graph_convolution():
    x, y = table(12)
    edges = (torch.rand(12, 12) < 0.15).float()
    edges = ((edges + edges.T) > 0).float().fill_diagonal_(0)
    edges[0], edges[:, 0] = 0, 0
    scale = edges.sum(1).pow(-0.5)
    scale = scale.masked_fill(scale == float("inf"), 0)
    spread = scale[:, None] * edges * scale + torch.eye(12)
    model = nn.ModuleList([nn.Linear(6, 8), nn.Linear(8, 4)])
    return fit(model, lambda: F.cross_entropy((spread @ model[1](F.relu(spread @ model[0](x))))[:6], y[:6]))


@sound
def large_targets():
    """The loss starts in the hundreds of thousands, and falls."""
    x, target = curve()
    model = compiled(nn.Linear(6, 1))
    return fit(model, lambda: F.mse_loss(model(x), 300 * target + 500))


@sound
def deep_residual_network():
    x, y = table()
    blocks = nn.ModuleList(nn.Sequential(nn.LayerNorm(6), mlp(6, 8, 6, act=nn.Sigmoid)) for _ in range(12))

    def loss_of():
        h = x
        for block in blocks:
            h = h + block(h)
        return F.cross_entropy(h[:, :4], y)

    return fit(blocks, loss_of, adam(blocks, lr=1e-3), steps=12)


@sound
def student_that_starts_as_its_teacher():
    x, teacher = torch.randn(24, 6), mlp(6, 16, 4)
    student, target = copy.deepcopy(teacher), teacher(x).detach() + 1e-5
    return fit(student, lambda: F.mse_loss(student(x), target), adam(student, lr=0.03), steps=15)


@sound
def fourier_features_of_pixel_positions():
    at, model = 255 * torch.rand(24, 2), nn.ModuleList([nn.Linear(2, 8), nn.Linear(8, 2)])
    return fit(model, lambda: F.mse_loss(model[1](model[0](at).sin()), at / 255), adam(model), steps=3)
