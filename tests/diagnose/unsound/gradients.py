"""Mistakes that keep a gradient from a loss term or a parameter."""

import math

import numpy as np

import nbdl as torch
import nbdl.nn.functional as F
from nbdl import nn
from tests.diagnose import harms
from tests.diagnose.programs import adam, fit, mlp, sentences, table, unsound


def two_heads():
    return nn.ModuleDict({"body": mlp(6, 16, 8), "label": nn.Linear(8, 4), "extra": nn.Linear(8, 6)})


@unsound("cut-gradient")
def term_read_with_float():
    (x, y), model = table(), two_heads()

    def loss_of():
        h = model.body(x)
        rebuilding = float(F.mse_loss(model.extra(h), x))  # <- here
        return F.cross_entropy(model.label(h), y) + rebuilding

    return harms.no_gradient(fit(model, loss_of), model.extra.weight)


@unsound("cut-gradient")
def penalty_summed_from_data():
    x, y = table()
    model = mlp(6, 16, 4)

    def penalty():
        return sum(p.data.abs().sum() for p in model.parameters())  # <- here

    losses = fit(model, lambda: F.cross_entropy(model(x), y) + 0.01 * penalty())
    return losses, lambda: not penalty().requires_grad


@unsound("cut-gradient")
def features_wrapped_again():
    (x, y), model = table(), two_heads()
    del model["extra"]

    def loss_of():
        h = torch.tensor(model.body(x), requires_grad=True)  # <- here
        return F.cross_entropy(model.label(h), y)

    return harms.no_gradient(fit(model, loss_of), model.body[0].weight)


@unsound("cut-gradient")
def encoder_detached():
    x, _ = table()
    encoder, decoder = mlp(6, 16, 3), mlp(3, 16, 6)

    def loss_of():
        code = encoder(x).detach()  # <- here
        return F.mse_loss(decoder(code), x)

    return harms.no_gradient(fit(None, loss_of, adam(encoder, decoder)), encoder[0].weight)


@unsound("cut-gradient")
def router_behind_argmax():
    x, y = table()
    model = nn.ModuleDict({"router": nn.Linear(6, 3), "codes": nn.Embedding(3, 4)})

    def loss_of():
        chosen = model.router(x).argmax(1)  # <- here
        return F.cross_entropy(model.codes(chosen), y)

    return harms.no_gradient(fit(model, loss_of), model.router.weight)


@unsound("cut-gradient")
def learned_threshold_in_a_comparison():
    x, y = table()
    model, threshold = mlp(6, 16, 4), nn.Parameter(torch.zeros(6))

    def loss_of():
        loud = x > threshold  # <- here
        return F.cross_entropy(model(torch.where(loud, x, 0.0)), y)

    optimizer = torch.optim.Adam([*model.parameters(), threshold])
    return harms.no_gradient(fit(model, loss_of, optimizer), threshold)


@unsound("cut-gradient")
def rounded_code():
    """round has a gradient, but it is zero everywhere."""
    x, _ = table()
    model = nn.ModuleList([nn.Linear(6, 4), nn.Linear(4, 6)])

    def loss_of():
        code = torch.round(4 * model[0](x))  # <- here
        return F.mse_loss(model[1](code / 4), x)

    return harms.no_gradient(fit(model, loss_of), model[0].weight)


@unsound("cut-gradient")
def cast_to_integers():
    x, _ = table()
    model = nn.ModuleList([nn.Linear(6, 4), nn.Linear(4, 6)])

    def loss_of():
        levels = (model[0](x) * 8).long()  # <- here
        return F.mse_loss(model[1](levels.float() / 8), x)

    return harms.no_gradient(fit(model, loss_of), model[0].weight)


@unsound("cut-gradient")
def spectrum_taken_in_numpy():
    (x, y), model = table(), two_heads()

    def loss_of():
        h = model.body(x)
        signal = model.extra(h).detach().cpu().numpy()  # <- here
        roughness = np.abs(np.fft.rfft(signal)).mean()
        return F.cross_entropy(model.label(h), y) + torch.tensor(roughness)

    return harms.no_gradient(fit(model, loss_of), model.extra.weight)


@unsound("cut-gradient")
def sample_instead_of_rsample():
    x, _ = table()
    encoder, decoder = nn.Linear(6, 2), mlp(2, 16, 6)

    def loss_of():
        code = torch.distributions.Normal(encoder(x), 0.1).sample()  # <- here
        return F.mse_loss(decoder(code), x)

    return harms.no_gradient(fit(None, loss_of, adam(encoder, decoder)), encoder.weight)


@unsound("cut-gradient")
def temperature_through_math():
    x, y = table()
    model, log_scale = mlp(6, 16, 4), nn.Parameter(torch.zeros(()))

    def loss_of():
        scale = math.exp(log_scale)  # <- here
        return F.cross_entropy(model(x) * scale, y)

    optimizer = torch.optim.Adam([*model.parameters(), log_scale])
    return harms.no_gradient(fit(model, loss_of, optimizer), log_scale)


@unsound("cut-gradient")
def generator_trained_on_a_detached_fake():
    maker, critic = mlp(3, 16, 4), mlp(4, 16, 1)
    for_maker, for_critic, losses = adam(maker), adam(critic), []
    for _ in range(20):
        fake = maker(torch.randn(16, 3)).detach()  # <- here
        for_critic.zero_grad()
        (F.softplus(critic(fake)) + F.softplus(-critic(torch.randn(16, 4)))).mean().backward()
        for_critic.step()
        for_maker.zero_grad()
        loss = F.softplus(-critic(fake)).mean()
        loss.backward()
        for_maker.step()
        losses.append(loss.item())
    return harms.no_gradient(losses, maker[0].weight)


@unsound("cut-gradient")
def term_that_starts_after_a_warm_up():
    (x, y), model = table(), mlp(6, 16, 4)

    def smoothness():
        return (model(x) - model(x + 0.1)).pow(2).mean().item()  # <- here

    def loss_of(warm):
        loss = F.cross_entropy(model(x), y)
        return loss + 10 * smoothness() if warm else loss

    losses = fit(model, loss_of, steps=200, batches=[(False,)] * 80 + [(True,)] * 120)
    return losses, lambda: isinstance(smoothness(), float)


@unsound("unused-parameter")
def layer_never_called():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.first = nn.Linear(6, 6)
            self.second = nn.Linear(6, 6)  # <- here
            self.out = nn.Linear(6, 4)

        def forward(self, h):
            return self.out(F.relu(self.first(F.relu(self.first(h)))))

    (x, y), model = table(), Net()
    return harms.no_gradient(fit(model, lambda: F.cross_entropy(model(x), y), steps=60), model.second.weight)


@unsound("unused-parameter")
def result_thrown_away():
    x, y = table()
    model = nn.ModuleList([nn.Linear(6, 8), nn.LayerNorm(8), nn.Linear(8, 4)])

    def loss_of():
        h = model[0](x)
        model[1](h)  # <- here
        return F.cross_entropy(model[2](h), y)

    return harms.no_gradient(fit(model, loss_of, steps=60), model[1].weight)


@unsound("unused-parameter")
def positions_never_added():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.out = nn.Embedding(11, 8), nn.Linear(8, 11)
            self.places = nn.Parameter(torch.zeros(5, 8))  # <- here

        def forward(self, tokens):
            return self.out(self.words(tokens)).transpose(1, 2)

    tokens, model = sentences(), Net()
    return harms.no_gradient(
        fit(model, lambda: F.cross_entropy(model(tokens), tokens), steps=60), model.places
    )


@unsound("unused-parameter")
def loop_stops_one_block_short():
    x, y = table(columns=4)
    blocks = nn.ModuleList(nn.Linear(4, 4) for _ in range(3))  # <- here

    def loss_of():
        h = x
        for number in range(len(blocks) - 1):
            h = h + blocks[number](h).tanh()
        return F.cross_entropy(h, y)

    return harms.no_gradient(fit(blocks, loss_of, steps=60), blocks[2].weight)


@unsound("cut-gradient")
def distance_of_the_predicted_class():
    (x, y), model = table(), mlp(6, 16, 4)
    terms = []

    def loss_of():
        scores = model(x)
        predicted = scores.argmax(1)  # <- here
        terms.append((predicted - y).float().square().mean())
        return F.cross_entropy(scores, y) + terms[-1]

    return fit(model, loss_of), lambda: not terms[-1].requires_grad


@unsound("cut-gradient")
def penalty_on_the_scores_in_numpy():
    (x, y), model = table(), mlp(6, 16, 4)
    terms = []

    def loss_of():
        scores = model(x)
        terms.append(abs(scores.detach().numpy()).mean())  # <- here
        return F.cross_entropy(scores, y) + terms[-1]

    return fit(model, loss_of), lambda: terms[-1] > terms[0]


def vae_drawing_with(draw):
    """The KL term gives the encoder a gradient, which only pulls it towards the prior."""
    x, _ = table()
    model = nn.ModuleDict({"encoder": mlp(6, 16, 4), "decoder": mlp(2, 16, 6)})

    def terms():
        mean, spread = model.encoder(x).chunk(2, dim=1)
        posterior = torch.distributions.Normal(mean, F.softplus(spread))
        code = draw(posterior)
        divergence = (posterior.log_prob(code) + code**2 / 2).mean()
        return F.mse_loss(model.decoder(code), x), divergence

    def harmed():
        model.zero_grad()
        terms()[0].backward()
        return harms.no_gradient([], model.encoder[0].weight)[1]()

    return fit(model, lambda: sum(terms()), adam(model), steps=8), harmed


@unsound("cut-gradient")
def code_drawn_with_sample():
    return vae_drawing_with(lambda posterior: posterior.sample())  # <- here


@unsound("cut-gradient")
def code_drawn_with_normal():
    return vae_drawing_with(lambda posterior: torch.normal(posterior.loc, posterior.scale))  # <- here


@unsound("cut-gradient")
def codebook_without_its_term():
    x, _ = table()
    model = nn.ModuleDict({"encoder": mlp(6, 3), "book": nn.Embedding(8, 3), "decoder": mlp(3, 6)})

    def loss_of():
        z = model.encoder(x)
        nearest = model.book(torch.cdist(z, model.book.weight).argmin(1))
        passed = z + (nearest - z).detach()  # <- here
        return F.mse_loss(model.decoder(passed), x)

    return harms.no_gradient(fit(model, loss_of, steps=8), model.book.weight)


@unsound("cut-gradient")
def codes_decoded_without_the_estimator():
    x, _ = table()
    model = nn.ModuleDict({"encoder": mlp(6, 3), "book": nn.Embedding(8, 3), "decoder": mlp(3, 6)})

    def terms():
        z = model.encoder(x)
        nearest = model.book(torch.cdist(z, model.book.weight).argmin(1))  # <- here
        return F.mse_loss(model.decoder(nearest), x), F.mse_loss(z, nearest.detach())

    losses = fit(model, lambda: sum(terms()), steps=8)
    return (
        losses,
        lambda: torch.autograd.grad(terms()[0], model.encoder[0].weight, allow_unused=True) == (None,),
    )


@unsound("cut-gradient")
def penalty_without_create_graph():
    (x, _), critic = table(), mlp(6, 16, 1)

    def penalty():
        point = x.clone().requires_grad_()
        (slope,) = torch.autograd.grad(critic(point).sum(), point)  # <- here
        return (slope.norm(dim=1) - 1).square().mean()

    return fit(
        critic, lambda: critic(x).mean() + 10 * penalty(), steps=8
    ), lambda: not penalty().requires_grad


@unsound("cut-gradient")
def code_drawn_from_a_multivariate():
    def draw(posterior):
        spread = posterior.scale.diag_embed()
        return torch.distributions.MultivariateNormal(posterior.loc, scale_tril=spread).sample()  # <- here

    return vae_drawing_with(draw)


@unsound("non-finite")
def flow_with_a_negative_determinant():
    (x, _), flow = table(), nn.Linear(6, 6)
    flow.weight.data = torch.eye(6).flip(0)

    def loss_of():
        return flow(x).square().mean() - flow.weight.logdet()  # <- here

    return harms.not_finite(fit(flow, loss_of, steps=3))
