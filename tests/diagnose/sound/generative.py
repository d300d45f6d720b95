"""Programs with several networks, or that stop a gradient on purpose."""

import copy

import nbdl as torch
import nbdl.nn.functional as F
from nbdl import nn
from tests.diagnose.programs import adam, compiled, fit, mlp, sound, table


@sound
def gan():
    """The generator's backward leaves gradients in the critic, which are cleared without a step."""
    real = torch.randn(16, 4) * 0.5 + 1
    maker, critic = compiled(mlp(3, 16, 4)), compiled(nn.Sequential(mlp(4, 16, 1), nn.Sigmoid()))
    for_maker, for_critic = adam(maker), adam(critic)
    ones, zeros, bce, losses = torch.ones(16, 1), torch.zeros(16, 1), nn.BCELoss(), []
    for _ in range(25):
        critic.zero_grad()
        bce(critic(real), ones).backward()
        fake = maker(torch.randn(16, 3))
        bce(critic(fake.detach()), zeros).backward()
        for_critic.step()
        maker.zero_grad()
        loss = bce(critic(fake), ones)
        loss.backward()
        for_maker.step()
        losses.append(loss.item())
    return losses


@sound
def gan_without_detach():
    """Wasteful but right: each optimizer clears its own gradients just before its backward."""
    real = torch.randn(16, 4)
    maker = nn.Sequential(nn.Linear(3, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.2), nn.Linear(16, 4))
    critic = mlp(4, 16, 1, act=nn.LeakyReLU)
    for_maker, for_critic, losses = adam(maker), adam(critic), []
    for _ in range(20):
        with torch.no_grad():
            fake = maker(torch.randn(16, 3))
        for_critic.zero_grad()
        (F.softplus(-critic(real)).mean() + F.softplus(critic(fake)).mean()).backward()
        for_critic.step()
        for_maker.zero_grad()
        loss = F.softplus(-critic(maker(torch.randn(16, 3)))).mean()
        loss.backward()
        for_maker.step()
        losses.append(loss.item())
    return losses


@sound
def wgan_with_gradient_penalty():
    """The critic's loss is negative and falls; its last bias cancels out and has a zero gradient."""
    real = torch.randn(16, 4) + 2
    maker, critic = mlp(3, 16, 4), mlp(4, 16, 1, act=nn.LeakyReLU)
    for_maker, for_critic, losses = adam(maker), adam(critic), []
    for step in range(24):
        fake = maker(torch.randn(16, 3)).detach()
        share = torch.rand(16, 1)
        between = (share * real + (1 - share) * fake).requires_grad_()
        (slope,) = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
        loss = critic(fake).mean() - critic(real).mean() + 10 * ((slope.norm(dim=1) - 1) ** 2).mean()
        for_critic.zero_grad()
        loss.backward()
        for_critic.step()
        losses.append(loss.item())
        if step % 3 == 2:
            critic.requires_grad_(False)
            for_maker.zero_grad()
            (-critic(maker(torch.randn(16, 3))).mean()).backward()
            for_maker.step()
            critic.requires_grad_(True)
    return losses


@sound
def wgan_with_clipped_weights():
    real = torch.randn(16, 4) + 2
    maker, critic = mlp(3, 16, 4), mlp(4, 16, 16, 1)
    for_maker = torch.optim.RMSprop(maker.parameters(), lr=5e-4)
    for_critic = torch.optim.RMSprop(critic.parameters(), lr=5e-4)
    losses = []
    for _ in range(20):
        loss = critic(maker(torch.randn(16, 3))).mean() - critic(real).mean()
        loss.backward()
        for_critic.step()
        for p in critic.parameters():
            p.data.clamp_(-0.01, 0.01)
        maker.zero_grad(), critic.zero_grad()
        (-critic(maker(torch.randn(16, 3))).mean()).backward()
        for_maker.step()
        maker.zero_grad(), critic.zero_grad()
        losses.append(loss.item())
    return losses


@sound
def vae():
    x = (torch.rand(24, 10) > 0.5).float()
    model = nn.ModuleDict({"encoder": mlp(10, 16, 4), "decoder": mlp(2, 16, 10)})

    def loss_of():
        mean, log_variance = model.encoder(x).chunk(2, dim=1)
        code = mean + torch.randn_like(mean) * (0.5 * log_variance).exp()
        rebuilt = F.binary_cross_entropy(torch.sigmoid(model.decoder(code)), x, reduction="sum")
        return rebuilt - 0.5 * (1 + log_variance - mean**2 - log_variance.exp()).sum()

    return fit(model, loss_of, adam(model))


@sound
def vq_vae():
    """argmin and three detaches, with most rows of the codebook never chosen."""
    x, _ = table()
    model = nn.ModuleDict({"encoder": mlp(6, 16, 3), "book": nn.Embedding(32, 3), "decoder": mlp(3, 16, 6)})

    def loss_of():
        z, book = model.encoder(x), model.book.weight
        distances = (z**2).sum(1, keepdim=True) + (book**2).sum(1) - 2 * z @ book.t()
        nearest = model.book(distances.argmin(1))
        rebuilt = model.decoder(z + (nearest - z).detach())
        return F.mse_loss(rebuilt, x) + F.mse_loss(nearest, z.detach()) + F.mse_loss(z, nearest.detach()) / 4

    return fit(model, loss_of, adam(model))


@sound
def diffusion():
    """A fresh time and noise at each step make the loss jump about."""
    x, _ = table()
    kept = torch.cumprod(1 - torch.linspace(1e-3, 0.2, 50), 0)
    model = nn.ModuleDict({"time": nn.Embedding(50, 6), "net": mlp(6, 32, 6, act=nn.SiLU)})

    def loss_of():
        time, noise = torch.randint(50, (24,)), torch.randn_like(x)
        share = kept[time][:, None]
        return F.mse_loss(model.net(share.sqrt() * x + (1 - share).sqrt() * noise + model.time(time)), noise)

    return fit(model, loss_of, adam(model))


@sound
def byol():
    x, _ = table()
    online = nn.Sequential(nn.Linear(6, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 8))
    target, predictor = copy.deepcopy(online), mlp(8, 16, 8)
    optimizer = adam(online, predictor)

    @compiled
    def step():
        with torch.no_grad():
            goal = target(x + 0.1 * torch.randn_like(x))
        loss = 2 - 2 * F.cosine_similarity(predictor(online(x + 0.1 * torch.randn_like(x))), goal).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        for slow, fast in zip(target.parameters(), online.parameters(), strict=True):
            slow.data.mul_(0.99).add_(fast.data, alpha=0.01)
        return loss

    return [step().item() for _ in range(25)]


@sound
def simsiam():
    x, _ = table()
    model = nn.ModuleDict({"encoder": mlp(6, 16, 8), "predictor": mlp(8, 16, 8)})

    def loss_of():
        a, b = (model.encoder(x + 0.2 * torch.randn_like(x)) for _ in range(2))
        agreement = F.cosine_similarity(model.predictor(a), b.detach())
        return -(agreement + F.cosine_similarity(model.predictor(b), a.detach())).mean() / 2

    return fit(model, loss_of)


@sound
def distillation():
    """The teacher is in eval mode, has no optimizer, and gives probabilities as the target."""
    x, y = table()
    teacher = nn.Sequential(nn.Linear(6, 32), nn.ReLU(), nn.Dropout(0.2), nn.Linear(32, 4))
    losses = fit(teacher, lambda: F.cross_entropy(teacher(x), y), steps=15)
    teacher.eval()
    student = mlp(6, 8, 4)

    def loss_of():
        soft, scores = F.softmax(teacher(x) / 2, dim=1).detach(), student(x)
        spread = F.kl_div(F.log_softmax(scores / 2, dim=1), soft, reduction="batchmean")
        return 4 * spread + F.cross_entropy(scores, soft) + F.cross_entropy(scores, y)

    return losses + fit(student, loss_of, steps=20)


@sound
def pseudo_labels():
    """The model's own argmax and a confidence threshold make its targets."""
    (x, y), (extra, _) = table(), table()
    model = mlp(6, 16, 4)

    def loss_of():
        confidence, guess = model(extra).softmax(-1).max(-1)
        noisy = F.cross_entropy(model(extra + 0.1 * torch.randn_like(extra)), guess, reduction="none")
        return F.cross_entropy(model(x), y) + (noisy * (confidence > 0.6).float()).mean()

    return fit(model, loss_of)


@sound
def straight_through_gate():
    x, y = table()
    model = nn.ModuleDict({"gate": nn.Linear(6, 6), "pick": nn.Linear(6, 4), "body": mlp(6, 16, 4)})

    def loss_of():
        soft = torch.sigmoid(model.gate(x))
        hard = (soft > 0.5).float() - soft.detach() + soft
        choice = F.gumbel_softmax(model.pick(x), hard=True)
        return F.cross_entropy(model.body(x * hard) + choice, y)

    return fit(model, loss_of)


@sound
def gradient_reversal():
    class Reverse(torch.autograd.Function):
        @staticmethod
        def forward(ctx, h):
            return torch.from_numpy(h.detach().numpy().copy())

        @staticmethod
        def backward(ctx, grad):
            return -0.3 * grad

    x, y = table()
    domain = (torch.arange(24) % 2).float()
    model = nn.ModuleDict({"body": mlp(6, 16, 8), "label": nn.Linear(8, 4), "domain": nn.Linear(8, 1)})

    def loss_of():
        h = model.body(x)
        guess = model.domain(Reverse.apply(h)).squeeze(1)
        return F.cross_entropy(model.label(h), y) + F.binary_cross_entropy_with_logits(guess, domain)

    return fit(model, loss_of)


@sound
def online_linear_probe():
    x, y = table()
    model = nn.ModuleDict({"encoder": mlp(6, 16, 4), "decoder": mlp(4, 16, 6), "probe": nn.Linear(4, 4)})

    def loss_of():
        code = model.encoder(x)
        return F.mse_loss(model.decoder(code), x) + F.cross_entropy(model.probe(code.detach()), y)

    return fit(model, loss_of)


@sound
def penalty_at_a_leaf_that_is_gone():
    real, critic = torch.randn(16, 4), mlp(4, 16, 1, act=nn.Tanh)

    def loss_of():
        point = (real + torch.randn_like(real)).requires_grad_()
        (slope,) = torch.autograd.grad(critic(point).sum(), point, create_graph=True)
        return (slope.norm(dim=1) - 1).square().mean() - critic(real).mean()

    return fit(critic, loss_of, steps=8)


def averaged_codebook(store):
    """The optimizer holds the codebook, which gets no gradient and follows the codes that chose it."""

    class Quantizer(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder, self.book = mlp(6, 3), nn.Parameter(torch.randn(8, 3))

        def forward(self, x):
            z = self.encoder(x)
            chosen = F.one_hot(torch.cdist(z, self.book).argmin(1), 8).float()
            nearest = chosen @ self.book
            store(self, (0.9 * self.book + 0.1 * chosen.t() @ z / (1 + chosen.sum(0)[:, None])).detach())
            return z + (nearest - z).detach()

    (x, _), model = table(), nn.Sequential(Quantizer(), mlp(3, 6))
    return fit(model, lambda: F.mse_loss(model(x), x), steps=8)


@sound
def codebook_averaged_in_place():
    return averaged_codebook(lambda module, book: module.book.data.copy_(book))


@sound
def codebook_replaced_by_its_average():
    return averaged_codebook(lambda module, book: setattr(module, "book", nn.Parameter(book)))


@sound
def latent_trained_by_its_score():
    """sample() is right where the log-probability is weighted by what the sample cost."""
    x, _ = table()
    model = nn.ModuleDict({"encoder": mlp(6, 2), "decoder": mlp(2, 6)})

    def loss_of():
        posterior = torch.distributions.Normal(model.encoder(x), 1.0)
        code = posterior.sample()
        cost = (model.decoder(code) - x).square().mean(1)
        return (cost + posterior.log_prob(code).sum(1) * cost.detach()).mean()

    return fit(model, loss_of, adam(model), steps=8)
