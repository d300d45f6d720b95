"""The functions around the ops, which the op table's tests compile."""

import inspect
import math
import re

import numpy as np
import pytest
import torch

import nbdl
from tests.parity import assert_same, natively, tensors, with_derivatives

rng = np.random.default_rng(0)
SQUARE, TALL, WIDE = (rng.normal(size=(2, *shape)) for shape in [(3, 3), (5, 3), (3, 5)])
SQUARE += 2 * np.eye(3)
ONE, VECTOR, DEFINITE = SQUARE[0], TALL[0, 0], SQUARE @ SQUARE.swapaxes(1, 2)
SINGULAR = np.array([[1.0, 2, 3], [2, 4, 6], [1, 0, 1]])


def signless(t, *parts):
    """One tensor that depends on all the parts, and not on the sign of any vector."""
    return t.cat([(part * part).flatten() for part in parts])


CASES = {
    "inv": (lambda t, a: t.linalg.inv(a) + a.inverse(), SQUARE),
    "solve": (lambda t, a, b: t.linalg.solve(a, b), ONE, WIDE),
    "solve a vector": (lambda t, a, b: t.linalg.solve(a, b), SQUARE, VECTOR),
    "solve vectors": (lambda t, a, b: t.linalg.solve(a, b), SQUARE, TALL[:, 0]),
    "solve from the right": (lambda t, a, b: t.linalg.solve(a, b, left=False), SQUARE, TALL),
    "lower": (lambda t, a, b: t.linalg.solve_triangular(a, b, upper=False), SQUARE, WIDE[0]),
    "unit": (
        lambda t, a, b: t.linalg.solve_triangular(a, b, upper=True, left=False, unitriangular=True),
        ONE,
        TALL,
    ),
    "det": (lambda t, a: t.linalg.det(a) + t.det(a) + a.logdet(), DEFINITE),
    "slogdet": (lambda t, a: t.linalg.slogdet(a)[::-1], -SQUARE),
    "lu": (lambda t, a: (*t.linalg.lu(a), *t.linalg.lu(a.mT)), TALL),
    "lu of a singular matrix": (lambda t, a: t.linalg.lu(a.detach()), SINGULAR),
    "lu_factor": (lambda t, a: (*t.linalg.lu_factor(a), *t.lu_unpack(*a.flip(0).lu())), ONE),
    "cholesky": (lambda t, a: t.linalg.cholesky(a) + t.linalg.cholesky_ex(a, upper=True).L, DEFINITE),
    "cholesky_solve": (
        lambda t, a, b: t.cholesky_solve(b, a.tril()) + b.cholesky_solve(a.triu(), True),
        ONE,
        WIDE,
    ),
    "cholesky_inverse": (lambda t, a: t.cholesky_inverse(a.tril()), SQUARE),
    "qr": (lambda t, a: signless(t, *t.linalg.qr(a), *t.linalg.qr(a.mT, "complete")), TALL),
    "qr's other modes": (
        lambda t, a: (*t.linalg.qr(a.detach(), "complete"), *t.linalg.qr(a.detach(), "r")),
        TALL,
    ),
    "svd": (lambda t, a: signless(t, *t.linalg.svd(a, False), *t.svd(a.mT)), WIDE),
    "full svd": (lambda t, a: signless(t, (r := t.linalg.svd(a)).U[..., :3], r.S, r.Vh), TALL),
    "svdvals": (lambda t, a: (t.linalg.svdvals(a), *t.svd(a, compute_uv=False)), TALL),
    "eigh": (
        lambda t, a: signless(t, *t.linalg.eigh(a), *t.linalg.eigh(a, "U"), t.linalg.eigvalsh(a)),
        SQUARE,
    ),
    "pinv": (lambda t, a: t.linalg.pinv(a) + a.mT.pinverse().mT, TALL),
    "pinv of low rank": (lambda t, a: t.linalg.pinv(a.mT @ a, rtol=1e-9, hermitian=True), WIDE),
    "pinv cut off": (lambda t, a: t.linalg.pinv(a.detach(), atol=t.tensor([1.5, 0.1])), TALL),
    "lstsq": (lambda t, a, b: t.linalg.lstsq(a, b), TALL, TALL[::-1, :, :2].copy()),
    "lstsq of a vector": (lambda t, a, b: t.linalg.lstsq(a, b, driver="gelsd"), TALL[0], WIDE[0, 0]),
    "lstsq by gels": (lambda t, a, b: t.linalg.lstsq(a, b, driver="gels"), WIDE, SQUARE),
    "lstsq of low rank": (
        lambda t, a, b: t.linalg.lstsq(a.detach(), b.detach(), driver="gelss"),
        SINGULAR,
        ONE,
    ),
    "rank": (
        lambda t, a: [
            t.linalg.matrix_rank(a, **k) for k in ({}, {"atol": 2.0}, {"tol": 9.0}, {"hermitian": True})
        ],
        SINGULAR,
    ),
    "powers": (lambda t, a: t.stack([t.linalg.matrix_power(a, n) for n in (-3, 0, 1, 2, 5)]), SQUARE),
    "matrix_exp": (lambda t, a: t.matrix_exp(a * t.tensor([0.01, 2.0]).view(2, 1, 1)), SQUARE),
    "cross": (lambda t, a, b: t.linalg.cross(a, b, dim=1), WIDE, WIDE[:1, :, :1].copy() + 1),
    "vecdot": (lambda t, a, b: t.linalg.vecdot(a, b, dim=-2), TALL, VECTOR),
    "multi_dot": (
        lambda t, v, a, b: t.linalg.multi_dot([v, a, b, a]) * t.linalg.multi_dot([v, v]),
        VECTOR,
        WIDE[0],
        TALL[0],
    ),
    "vector norms": (
        lambda t, a: t.stack(
            [t.linalg.vector_norm(a, p, (0, 2)) for p in (0, 1, 2, 3.5, -1, math.inf, -math.inf)]
        ),
        TALL,
    ),
    "matrix norms": (
        lambda t, a: t.stack(
            [
                t.linalg.matrix_norm(a, p, (2, 0), True)
                for p in ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)
            ]
        ),
        TALL,
    ),
    "norm": (
        lambda t, a: t.linalg.norm(a) + t.linalg.norm(a[0], 1) + t.linalg.norm(a, 1, axis=1, keepdims=True),
        TALL,
    ),
    "cond": (
        lambda t, a: t.stack(
            [
                t.linalg.cond(a if p in (None, -2) else a.detach(), p)
                for p in (None, -2, "fro", "nuc", 1, -math.inf)
            ]
        ),
        SQUARE,
    ),
    "singular": (
        lambda t, a: (t.linalg.cond(a.detach(), 1), t.linalg.cholesky_ex(a).info, a.logdet()),
        np.diag([2.0, 0, 1]),  # no rounding can give its determinant a sign
    ),
    "equal values": (
        lambda t, a: t.autograd.grad(t.linalg.eigh(a)[0].sum() + t.svd(a).S.sum(), a),
        np.eye(3),
    ),
    "empty": (
        lambda t, a: [
            getattr(t.linalg, name)(a.detach())
            for name in (
                "inv",
                "det",
                "cholesky",
                "qr",
                "svd",
                "eigh",
                "pinv",
                "matrix_rank",
                "matrix_exp",
                "cond",
            )
        ],
        np.zeros((2, 0, 0)),
    ),
    "no batch": (
        lambda t, a: [
            getattr(t.linalg, name)(a.detach()) for name in ("inv", "slogdet", "qr", "svd", "eigh", "pinv")
        ],
        np.zeros((0, 2, 2)),
    ),
}


def run(t, name, dtype=np.float64):
    function, *arrays = CASES[name]
    inputs = tensors(t, [array.astype(dtype) for array in arrays])
    return with_derivatives(t, lambda *inputs: function(t, *inputs), inputs)


@pytest.mark.parametrize("name", CASES)
def test_values_and_two_derivatives_are_torchs(name):
    assert_same(run(nbdl, name), run(torch, name), slack=100)
    if "low rank" not in name:
        assert_same(run(nbdl, name, np.float32)[0], run(torch, name, np.float32)[0], slack=10)


def test_a_compiled_step_with_lapack_in_it_equals_eager():
    def step(a, y):
        factor = nbdl.linalg.cholesky(a @ a.mT + nbdl.eye(3))
        loss = (y * nbdl.cholesky_solve(y, factor)).sum() + factor.logdet().sum() + nbdl.linalg.svd(y).S.sum()
        return nbdl.autograd.grad(loss, (a, y))

    makers = [lambda array=array: nbdl.tensor(array, requires_grad=True) for array in (SQUARE, WIDE)]
    assert_same(natively(step, *makers, eager_ops=True), step(*(make() for make in makers)))


def test_the_determinant_of_a_singular_matrix_has_its_cofactors_for_gradient():
    a = nbdl.tensor(np.stack([SINGULAR, np.eye(3)]), requires_grad=True)
    a.det().sum().backward()
    np.testing.assert_allclose(a.grad.numpy(), [[[4, 4, -4], [-2, -2, 2], [0, 0, 0]], np.eye(3)], atol=1e-12)


@pytest.mark.filterwarnings("ignore::nbdl.FallbackWarning")
def test_a_failure_names_the_matrix_in_compiled_code_too():
    fast = nbdl.compile(lambda a: nbdl.linalg.inv(a * 2) + 1)
    for _ in range(3):
        fast(nbdl.tensor(SQUARE))
    with pytest.raises(nbdl.linalg.LinAlgError, match=r"matrix \[1\] of the batch is singular"):
        fast(nbdl.tensor(np.stack([ONE, SINGULAR])))
    with pytest.raises(nbdl.linalg.LinAlgError, match="minor of order 2"):
        nbdl.linalg.cholesky(nbdl.tensor(SINGULAR))


def test_factors_are_separate_and_may_go_to_out():
    q, r = nbdl.linalg.qr(nbdl.tensor(ONE, requires_grad=True))
    q *= r.sign()[0]
    q.sum().backward()
    out = nbdl.empty(0).double(), nbdl.empty(3, 3).double()
    assert nbdl.linalg.qr(nbdl.tensor(ONE), out=out).R is out[1]
    assert_same(out[0] @ out[1], nbdl.tensor(ONE))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda t: t.linalg.inv(t.ones(2, 3)),
        lambda t: t.linalg.inv(t.eye(2).long()),
        lambda t: t.linalg.solve(t.ones(2, 2), t.ones(2)),
        lambda t: t.linalg.solve(t.eye(2), t.ones(3)),
        lambda t: t.linalg.solve(t.eye(2), t.ones(2).double()),
        lambda t: t.linalg.cholesky(t.eye(2) * t.nan),
        lambda t: t.linalg.svd(t.eye(2) * t.nan),
        lambda t: t.linalg.svd(t.ones(2)),
        lambda t: t.linalg.svd(t.eye(2), driver="gesvd"),
        lambda t: t.linalg.qr(t.eye(2), "thin"),
        lambda t: t.linalg.qr(t.eye(3, 2).requires_grad_(), "complete").Q.sum().backward(),
        lambda t: t.linalg.eigh(t.eye(2), "X"),
        lambda t: t.linalg.norm(t.ones(2, 2, 2), 1),
        lambda t: t.linalg.norm(t.ones(2).long()),
        lambda t: t.linalg.norm(t.ones(2), "fro"),
        lambda t: t.linalg.matrix_norm(t.eye(2), 3),
        lambda t: t.linalg.vector_norm(t.ones(2).double(), dtype=t.float32),
        lambda t: t.linalg.cross(t.ones(2), t.ones(2)),
        lambda t: t.linalg.multi_dot([t.eye(2), t.ones(2), t.eye(2)]),
        lambda t: t.linalg.det([[1.0]]),
    ],
)
def test_mistakes_raise_what_torch_raises(mistake):
    with pytest.raises((RuntimeError, TypeError)) as theirs:
        mistake(torch)
    with pytest.raises((RuntimeError, TypeError)) as ours:
        mistake(nbdl)
    assert ours.type.__name__ == theirs.type.__name__.lstrip("_")


@pytest.mark.parametrize("name", sorted(set(nbdl.linalg.__all__) - {"LinAlgError", "matmul"}))
def test_signature_is_the_one_that_torch_documents(name):
    documented = re.search(r"\w+(\(.*?\))( ->|\n)", getattr(torch.linalg, name).__doc__)[1].replace(
        "bool ", ""
    )
    theirs = inspect.signature(eval(f"lambda {documented[1:-1]}: None")).parameters
    ours = inspect.signature(getattr(nbdl.linalg, name)).parameters
    assert {key: ours[key].default for key in theirs} == {key: p.default for key, p in theirs.items()}
    in_order = [key for key, p in theirs.items() if p.kind is p.POSITIONAL_OR_KEYWORD]
    assert list(ours)[: len(in_order)] == in_order
