"""Random programs of views, writes, reductions and products, large enough that launches could race."""

import random

import numpy as np
import pytest

import nbdl
from tests.gpu.generated import check

SHAPES = [(136, 136), (130, 12), (6, 200), (20, 20)]


def cut(rng, x):
    """Half the rows or half the columns."""
    dim = rng.randrange(2)
    half = x.shape[dim] // 2
    return lambda y, second: y.narrow(dim, half * second, half)


def overwrite(rng, a, b):
    part, y = cut(rng, a), a if rng.random() < 0.5 else a * 1
    for _ in range(rng.randint(1, 3)):
        target, source = part(y, rng.randrange(2)), part(rng.choice([b, y * 0.5]), rng.randrange(2))
        rng.choice([target.copy_, target.add_])(source.clone())
    return y


def rejoin(rng, a, b):
    dim = rng.randrange(2)
    return nbdl.cat([a.chunk(2, dim)[1], b.chunk(2, dim)[0].tanh()], dim)


STEPS = [
    overwrite,
    overwrite,
    rejoin,
    lambda rng, a, b: (a + b).tanh(),
    lambda rng, a, b: a - b.mean(rng.randrange(2), keepdim=True),
    lambda rng, a, b: a * 0.5 + b.amax(1, keepdim=True) * 0.1,
    lambda rng, a, b: a.softmax(rng.randrange(2)) + b,
    lambda rng, a, b: a / (1 + b.square().mean()),
    lambda rng, a, b: a + b.T.reshape(a.shape),
    lambda rng, a, b: a + b.sum(1).roll(1)[:, None] * 0.01,
    lambda rng, a, b: a[:, :3] @ b[:3] * 0.2,
    lambda rng, a, b: a[b[:, 0].gt(9).long() + nbdl.arange(len(a) - 1, -1, -1, device=a.device)],
]


def program(seed):
    def run(*inputs):
        rng, values = random.Random(seed), list(inputs)
        for _ in range(10):
            values.append(rng.choice(STEPS)(rng, rng.choice(values[-3:]), rng.choice(values)))
        return [values[-1], rng.choice(values) * 1, *(each * 1 for each in inputs)]

    return run


@pytest.mark.parametrize("seed", range(8))
def test_a_random_program_agrees_with_the_cpu(seed, cuda):
    rng = np.random.default_rng(seed)
    check(program(seed), [rng.uniform(-1, 1, SHAPES[seed % len(SHAPES)]) for _ in range(2)], cuda, slack=100)
