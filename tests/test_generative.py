"""What generative models ask for, and what is said about their usual mistakes."""

import copy

import pytest
import torch

import nbdl
from nbdl import distributions as D
from nbdl import nn
from tests.parity import assert_same


@pytest.mark.parametrize(
    "call",
    [
        "lerp_(a, b, 0.1)",
        "lerp(a, b, weight=0.1)",
        "mul_(a, 0.9)",
        "mul(a, [2, 3])",
        "add_(a, b, alpha=0.1)",
        "sub(a, b)",
        "div_(a, t.tensor(2.0))",
        "addcmul_(a, b, b, 0.5)",
        "addcdiv(a, b, b, value=2)",
        "maximum_(a, b)",
        "minimum(a, 0.0)",
        "copy_(a, b)",
        "zero_(a)",
        "sqrt(b)",
        "norm(a, ord=1)",
    ],
)
def test_functions_of_lists_are_torchs(call):
    def run(t):
        t.manual_seed(0)
        a, b = [t.randn(2, 3), t.randn(4)], [t.rand(2, 3), t.rand(4)]
        return [list(eval(f"t._foreach_{call}", {"t": t, "a": a, "b": b})), a]

    assert_same(run(nbdl), run(torch))


def gradient_at(choose, reduce):
    x = nbdl.ones(4, 2, requires_grad=True)
    nbdl.autograd.grad(reduce(x * x), choose(x))


def copy_after_a_call():
    model = nn.Linear(2, 2)
    model.divergence = model(nbdl.ones(2)).sum()
    copy.deepcopy(model)


def load_an_average():
    model = nn.Linear(2, 2)
    model.load_state_dict(nbdl.optim.swa_utils.AveragedModel(model).state_dict())


ADVICE = {
    "the very tensor": lambda: gradient_at(nbdl.flatten, nbdl.sum),
    "grad_outputs=ones_like": lambda: gradient_at(lambda x: x, lambda y: y),
    "the result of sum at": copy_after_a_call,
    "that of its .module": load_an_average,
    "4 is also the batch size": lambda: nn.Conv2d(1, 1, 1)(nbdl.ones(4, 1, 1) * nbdl.ones(4, 1, 3, 3)),
    "gumbel_softmax": lambda: D.Categorical(nbdl.ones(3)).rsample(),
    "grey levels": lambda: D.Bernoulli(0.5).log_prob(nbdl.tensor(0.3)),
    "only one gives vectors": lambda: D.kl_divergence(D.Normal(0.0, 1.0), D.Dirichlet(nbdl.ones(2))),
    "lists of one length": lambda: nbdl._foreach_add_([nbdl.ones(1)], []),
    "list(model.parameters())": lambda: nbdl._foreach_zero_(nn.Linear(1, 1).parameters()),
    "singular": lambda: nbdl.linalg.lu_factor(nbdl.ones(2, 2)),
}


@pytest.mark.parametrize("advice", ADVICE)
def test_a_mistake_gets_its_own_advice(advice):
    with pytest.raises((RuntimeError, ValueError, TypeError)) as caught:
        ADVICE[advice]()
    assert advice in str(caught.value)


def test_a_distributions_checks_are_not_drawn():
    class Encoder(nn.Linear):
        def forward(self, x):
            mean = super().forward(x)
            return D.Normal(mean, mean.exp()).rsample()

    text = nbdl.graph(Encoder(2, 2), nbdl.ones(3, 2)).to_json()
    assert "rsample" in text and "bool" not in text
