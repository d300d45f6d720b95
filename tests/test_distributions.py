"""Distributions give torch's samples for a seed, and its densities, moments and gradients."""

import copy
import math
import pickle
import re
import subprocess
import sys
import warnings

import numpy as np
import pytest
import torch

import nbdl
from nbdl import distributions as D
from tests.parity import assert_same, natively, values

# Of shape (2, 3): x is any number, a is positive and p is a probability. Of shape (3,): y, b and q likewise.
MADE_OF_OPS = [
    "Normal(x, b)",
    "Normal(0.5, 2)",
    "Uniform(x, x + b)",
    "Exponential(a)",
    "Laplace(y, a)",
    "Cauchy(x, b)",
    "Gumbel(x, b)",
    "LogNormal(x, q)",
    "HalfNormal(a)",
    "Bernoulli(p)",
    "Bernoulli(logits=x)",
    "Geometric(p)",
    "Geometric(logits=y)",
    "Categorical(a)",
    "Categorical(logits=y)",
    "OneHotCategorical(logits=x)",
    "OneHotCategoricalStraightThrough(p)",
    "RelaxedBernoulli(t.tensor(2.0), p)",
    "RelaxedBernoulli(b[0] + 1, logits=y)",
    "RelaxedOneHotCategorical(t.tensor(1.5), a)",
    "RelaxedOneHotCategorical(b[0] + 1, logits=y)",
    "Multinomial(7, a)",
    "Multinomial(4, logits=y)",
    "Independent(Normal(x, b), 1)",
    "Independent(Bernoulli(p), 2)",
    "MixtureSameFamily(Categorical(p), Normal(x, b))",
    "MixtureSameFamily(Categorical(q[:2]), Independent(Normal(x, a), 1))",
    "TransformedDistribution(Normal(x, q), TanhTransform(cache_size=1))",
    "TransformedDistribution(Normal(y, b), [SigmoidTransform(), AffineTransform(x, -a)])",
    "TransformedDistribution(Normal(x, b), [SoftplusTransform(), AffineTransform(y, 2.0, event_dim=1)])",
    "TransformedDistribution(Exponential(a), ComposeTransform([PowerTransform(b), ExpTransform().inv]))",
    "TransformedDistribution(Normal(x, b), IndependentTransform(ExpTransform(), 1))",
]
WITH_LAPACK = [
    "MultivariateNormal(x, x.T @ x + b.diag())",
    "MultivariateNormal(y, precision_matrix=x.T @ x + a.diag_embed())",
    "MultivariateNormal(x, scale_tril=(b.outer(q) + a.diag_embed()).tril())",
]
BY_REJECTION = ["Poisson(a * 9)", "Binomial(6, p)", "Binomial(t.tensor([3, 50, 9]), logits=x)"]
IMPLICIT = [
    "Gamma(a, b)",
    "Chi2(a * 9)",
    "Beta(a, b)",
    "Beta(0.4, 0.3)",
    "Dirichlet(a)",
    "StudentT(a * 2, x, b)",
]
CASES = MADE_OF_OPS + WITH_LAPACK + BY_REJECTION + IMPLICIT
QUESTIONS = """d.batch_shape d.event_shape d.has_rsample d.has_enumerate_support d.support.event_dim
    d.support.is_discrete d.sample() d.sample((5,4)) (d.sample(),t.rand(1)) d.mean d.variance d.stddev
    d.entropy() d.log_prob(v) d.support.check(v) d.enumerate_support() d.enumerate_support(False)
    d.expand((4,*d.batch_shape)).log_prob(v) d.expand((4,*d.batch_shape)).sample() d.mode"""


def parameters(t, dtype="float64", seed=0):
    rng, made = np.random.default_rng(seed), {}
    for names, shape in (("xap", (2, 3)), ("ybq", (3,))):
        arrays = rng.normal(size=shape), rng.uniform(0.3, 2.5, shape), rng.uniform(0.1, 0.9, shape)
        made |= {n: t.tensor(a.astype(dtype), requires_grad=True) for n, a in zip(names, arrays, strict=True)}
    return made


def build(t, text, given=None):
    return eval(text, {**vars(t.distributions), "t": t, **(given or {})})


def with_gradients(t, result, given):
    if not result.requires_grad:
        return [result]
    weights = t.arange(result.numel(), dtype=result.dtype).reshape(result.shape).cos()
    loss = (result * weights)[result.isfinite()].sum()
    return [result, t.autograd.grad(loss, list(given.values()), retain_graph=True, materialize_grads=True)]


def outcome(t, question, made, given, **more):
    t.manual_seed(3)
    try:
        answer = eval(question, {"d": made, "t": t, **more})
    except NotImplementedError:
        return "not defined"
    return with_gradients(t, answer, given) if isinstance(answer, t.Tensor) else answer


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("case", CASES)
def test_samples_and_statistics_are_torchs(case, dtype):
    sides = [(t, given, build(t, case, given)) for t in (nbdl, torch) for given in [parameters(t, dtype)]]
    torch.manual_seed(0)
    drawn = values(sides[1][2].sample((4,)))
    questions = QUESTIONS.split()
    if case not in IMPLICIT:
        questions += ["d.rsample((3,))", "d.cdf(v)", "d.icdf(t.tensor(0.3, dtype=v.dtype))"]
    for question in questions:
        got, want = (outcome(t, question, d, given, v=t.tensor(drawn)) for t, given, d in sides)
        # torch takes the factorial in a multinomial's entropy in float32, and its trigamma has ten digits.
        slack = (
            1e4
            if (case[:11], question, dtype) == ("Multinomial", "d.entropy()", "float64")
            else 40
            if dtype == "float64"
            else 4
        )
        assert_same(got, want, question, slack)


@pytest.mark.parametrize("case", IMPLICIT)
def test_implicit_gradients_are_within_the_error_of_torchs_fit(case):
    got, want = (
        outcome(t, "d.rsample((5,))", build(t, case, given), given)
        for t in (nbdl, torch)
        for given in [parameters(t)]
    )
    assert_same(got[0], want[0])
    assert_same(got[1:], want[1:], slack=1e8)


def test_gamma_samples_keep_their_quantile_and_the_cdf_is_torchs():
    nbdl.manual_seed(0)
    shape = nbdl.tensor([0.05, 0.7, 1, 3, 40, 3000], dtype=nbdl.float64).repeat(30).requires_grad_()
    drawn = D.Gamma(shape, 1).rsample()
    (slope,) = nbdl.autograd.grad(drawn.sum(), shape, retain_graph=True)
    a, x, slope = (torch.tensor(values(each)) for each in (shape, drawn, slope))
    step, level = 1e-6 * a.sqrt(), torch.special.gammainc
    moved = level(a + step, x + slope * step) - level(a - step, x - slope * step)
    assert (moved / step).abs().max() < 1e-5
    ours = D.Gamma(shape, 1).cdf(drawn)
    assert_same(ours, level(a, x), slack=100)
    assert nbdl.autograd.grad(ours.sum(), shape)[0].abs().max() < 1e-9
    assert D.Gamma(0.5, 1.0).cdf(nbdl.tensor([0, math.inf])).tolist() == [0, 1]


def test_beta_samples_keep_their_quantile():
    # Beta(a, 1) is uniform ** (1 / a), and Beta(1, b) mirrors it.
    nbdl.manual_seed(0)
    a = nbdl.tensor([0.3, 1, 2.5, 40, 3000], dtype=nbdl.float64).repeat(30).requires_grad_()
    for x in (D.Beta(a, 1).rsample(), 1 - D.Beta(1, a).rsample()):
        assert_same(nbdl.autograd.grad(x.sum(), a)[0], -x * x.log() / a, slack=100)


def test_a_single_share_is_the_whole():
    a = nbdl.ones(1, requires_grad=True)
    (share := D.Dirichlet(a).rsample()).backward()
    assert (share.item(), a.grad.item()) == (pytest.approx(1), 0)


def test_a_second_implicit_derivative_is_refused():
    a = nbdl.tensor(2.0, requires_grad=True)
    (slope,) = nbdl.autograd.grad(D.Gamma(a, 1.0).rsample() * a, a, create_graph=True)
    with pytest.raises(NotImplementedError, match="only one derivative"):
        slope.backward()


@pytest.mark.parametrize("case", [*MADE_OF_OPS[::3], WITH_LAPACK[0]])
def test_compiled_equals_eager(case):
    def step(given):
        made = build(nbdl, case, given)
        drawn = made.rsample((2,)) if made.has_rsample else made.sample((2,))
        loss = made.log_prob(drawn).sum()
        return drawn, loss, nbdl.autograd.grad(loss, list(given.values()), materialize_grads=True)

    def fresh():
        nbdl.manual_seed(0)
        return parameters(nbdl)

    assert_same(natively(step, fresh, eager_ops=bool(re.search("Categorical|Multi", case))), step(fresh()))


def test_a_static_step_draws_anew_and_still_checks_its_arguments():
    @nbdl.compile(static=True)
    def act(logits, scale):
        return D.Categorical(logits=logits).sample() + D.Normal(0, scale).sample()

    with warnings.catch_warnings():
        warnings.simplefilter("error", nbdl.FallbackWarning)
        assert len({act(nbdl.zeros(4), nbdl.ones(())).item() for _ in range(6)}) == 6
        with pytest.raises(ValueError, match=r"parameter scale .* got -1"):
            act(nbdl.zeros(4), -nbdl.ones(()))
        with pytest.raises(ValueError, match="parameter logits"):
            act(nbdl.full((4,), math.nan), nbdl.ones(()))


SAME_FAMILY = [
    case
    for case in CASES
    if not case.startswith(("Mixture", "Multinomial", "Relaxed", "StudentT", "Transformed")) or "Tanh" in case
]
PAIRS = [
    *((case, case) for case in SAME_FAMILY),
    *((p, "Normal(y, a)") for p in ("Beta(a, b)", "Exponential(b)", "Gamma(a, b)", "Gumbel(x, b)")),
    *((p, "Normal(y, b)") for p in ("Laplace(x, b)", "Uniform(x, x + b)")),
    *((p, "Exponential(b)") for p in ("Beta(a, b)", "Gamma(a, b)")),
    ("Normal(x, b)", "Laplace(y, a)"),
    ("Uniform(p - 1, q)", "Uniform(-a - 1, b + 1)"),
    (WITH_LAPACK[0], WITH_LAPACK[1]),
    ("Categorical(t.tensor([[0, 0.5, 0.5], [0.2, 0.8, 0]]))", "Categorical(t.tensor([0, 0.3, 0.7]))"),
    ("Bernoulli(t.tensor([0, 1, 0.5, 1]))", "Bernoulli(t.tensor([0.3, 1, 0, 0]))"),
]


@pytest.mark.parametrize(("p", "q"), PAIRS)
def test_divergences_are_torchs(p, q):
    def divergence(t):
        first, second = parameters(t), parameters(t, seed=1)
        result = t.distributions.kl_divergence(build(t, p, first), build(t, q, second))
        return with_gradients(t, result, dict(enumerate([*first.values(), *second.values()])))

    assert_same(divergence(nbdl), divergence(torch), slack=40)


def test_masked_categories_have_finite_gradients():
    logits = nbdl.tensor([0.5, 1.0, -1.0], requires_grad=True)
    p, q = (D.Categorical(logits=x + nbdl.tensor([0, -math.inf, 0])) for x in (logits, logits * 2))
    (p.entropy() + p.log_prob(nbdl.tensor(2)) + D.kl_divergence(p, q)).backward()
    assert logits.grad.isfinite().all() and logits.grad[0] != 0
    assert 1 not in p.sample((200,)).tolist()


def test_a_users_classes_work_as_with_torch():
    def results(t):
        dist = t.distributions

        class Cube(dist.Transform):
            domain = codomain = dist.constraints.real
            bijective, sign = True, 1

            def _call(self, x):
                return x**3

            def _inverse(self, y):
                return y.sign() * y.abs() ** (1 / 3)

            def log_abs_det_jacobian(self, x, y):
                return (3 * x**2).log()

        class Cubed(dist.TransformedDistribution):
            def __init__(self, loc):
                self.loc = loc
                super().__init__(dist.Normal(loc, 1.0), [Cube(cache_size=1)])

        dist.register_kl(Cubed, Cubed)(lambda p, q: p.loc - q.loc)
        t.manual_seed(0)
        made = Cubed(t.arange(3.0))
        with pytest.raises(NotImplementedError):
            made.expand((2, 3))
        chain = dist.ComposeTransform([Cube(), dist.AffineTransform(1.0, -2.0, 1), dist.TanhTransform()])
        x = t.tensor([[0.2, 0.9]])
        return [
            made.log_prob(made.rsample()),
            dist.kl_divergence(made, Cubed(t.ones(3))),
            chain.log_abs_det_jacobian(x, chain(x)),
            chain.inv.log_abs_det_jacobian(chain(x), x),
            dist.SoftmaxTransform()(x),
            repr(dist.Normal(0.0, 2.0)),
        ]

    assert_same(results(nbdl), results(torch))


@pytest.mark.parametrize("name", D.constraints.__all__)
def test_constraints_hold_where_torchs_do(name):
    def members(t):
        constraint = getattr(t.distributions.constraints, name)
        if isinstance(constraint, type):
            bounds = (t.distributions.constraints.positive, 1) if name == "independent" else (0, 1)
            constraint = constraint(*bounds[-1 if "than" in name or name == "multinomial" else 0 :])
        matrices = [[[1, 0], [0, 1]], [[2, 0], [0.5, 0.5]], [[1, 2], [2, 1]], [[-1, math.nan], [math.inf, 3]]]
        return constraint.check(t.tensor(matrices)[:: 2 if name == "positive_definite" else 1])

    if "dependent" in name.split("_") or name == "Constraint":
        assert D.constraints.is_dependent(D.Uniform.support)
    else:
        assert_same(members(nbdl), members(torch))


@pytest.mark.parametrize(
    ("mistake", "says"),
    [
        ("Normal(0.0, t.tensor([1.0, -2.0]))", "parameter scale .* got -2"),
        ("Normal(t.tensor(t.nan), 1.0)", "parameter loc .* got nan"),
        ("Normal([0.0], 1.0)", "got list"),
        ("Normal(0.0, 1.0).log_prob(0.5)", "got float"),
        ("Normal(0.0, 1.0).sample(5)", r"write \(5,\)"),
        ("Normal(t.zeros(3), 1.0).log_prob(t.zeros(2))", r"\(3,\), got shape \(2,\)"),
        ("Uniform(1.0, 0.0)", "parameter low"),
        ("Bernoulli(0.5, 0.5)", "exactly one"),
        ("Bernoulli(0.5).log_prob(t.tensor(0.3))", "Boolean"),
        ("Geometric(0.0)", "got 0"),
        ("Categorical(t.tensor([2.0, -1.0]))", "Simplex"),
        ("Categorical(t.tensor(0.5))", "each category"),
        ("Categorical(t.ones(3)).log_prob(t.tensor(3))", "got 3"),
        ("Categorical(t.ones(3)).rsample()", "rsample"),
        ("Dirichlet(t.ones(3)).log_prob(t.ones(2) / 2)", "ends in"),
        ("MultivariateNormal(t.zeros(2), -t.eye(2))", "PositiveDefinite"),
        ("MultivariateNormal(t.zeros(2), t.ones(2))", r"\(2,\) and \(2,\)"),
        ("Independent(Normal(0.0, 1.0), 1)", "1 dimensions"),
        ("MixtureSameFamily(Categorical(t.ones(2)), Normal(t.zeros(3), 1.0))", "do not fit"),
        ("TransformedDistribution(Normal(0.0, 1.0), [t.exp])", "expected a Transform"),
        ("kl_divergence(Normal(0.0, 1.0), Poisson(1.0))", "register_kl"),
        ("kl_divergence(LogNormal(0.0, 1.0), Gumbel(0.0, 1.0))", "different transforms"),
    ],
)
def test_mistakes_raise_what_torch_raises(mistake, says):
    with pytest.raises(Exception) as theirs:
        build(torch, mistake)
    with pytest.raises(theirs.type, match=says):
        build(nbdl, mistake)


def test_validation_can_be_turned_off(monkeypatch):
    assert D.Exponential(-1.0, validate_args=False).mean == -1
    monkeypatch.setattr(D.Distribution, "_validate_args", True)  # so that it is put back
    D.Distribution.set_default_validate_args(False)
    assert D.Uniform(0.0, 1.0).log_prob(nbdl.tensor(2.0)) == -math.inf


def test_copies_and_pickles():
    made, at = D.Gumbel(nbdl.arange(3.0), 2.0), nbdl.tensor(0.5)
    for twin in (copy.deepcopy(made), pickle.loads(pickle.dumps(made))):
        assert_same(twin.cdf(at), made.cdf(at))


@pytest.mark.parametrize("package", ["nbdl", "torch"])
def test_each_class_is_in_torchs_module_for_it(package):
    classes = [name for name in D.__all__ if name[0].isupper()]
    files = [getattr(torch.distributions, name).__module__.replace("torch", package) for name in classes]
    lines = ["import nbdl", "nbdl.alias('torch')" * (package == "torch"), f"import {package}"]
    for file, name in zip(files, classes, strict=True):
        lines += [f"assert {file}.{name} is nbdl.distributions.{name}", f"from {file} import {name}"]
    subprocess.run([sys.executable, "-c", "\n".join(lines)], check=True)
