"""The generators, at the sizes where they change their ways, and in any layout."""

import itertools
import random

import numpy as np
import pytest

import nbdl
from nbdl.compiler.cuda import body, hazards, loops, matmul
from nbdl.nn import functional as F
from nbdl.ops.spec import FLOAT32, Spec
from tests.gpu.generated import calls_of, check, compile_with_nvrtc, natively, placed, sources_of


def numbers(*shapes, dtype="float32"):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape).astype(dtype) for shape in shapes]


def text_of(compiled):
    return "".join(text for source in sources_of(calls_of(compiled)) for _, text in source.parts)


def test_products_with_every_tile(cuda, monkeypatch):
    rng, tilings, arrays = random.Random(0), {}, []
    for i, (rows, columns) in enumerate(itertools.product((1, 2, 4, 8), repeat=2)):
        if rows * columns <= 32:
            dtype = "float64" if i % 5 == 0 and rows * columns <= 16 else "float32"
            size = matmul.Sizes(
                1, 16 * rows + rng.choice([-3, 0, 5]), 17 + i, 16 * columns + rng.choice([-1, 2])
            )
            tilings[size] = matmul.Tiling(rows, columns, 16, rng.choice([16, 32]))
            shapes = (size.rows, size.depth), (size.depth, size.columns), (size.rows, 1)
            arrays += [np.array(each, order=rng.choice("CF")) for each in numbers(*shapes, dtype=dtype)]
    monkeypatch.setattr(matmul, "tiling", lambda size, itemsize: tilings[size])

    def products(*x):
        return [(a @ b + c).relu() for a, b, c in zip(x[::3], x[1::3], x[2::3], strict=True)]

    fast = check(products, arrays, cuda)
    assert 0 < text_of(fast).count("gather(") < text_of(fast).count("multiply<") == len(tilings)
    compile_with_nvrtc(sources_of(calls_of(fast)), "-Ofc=max", architectures=["sm_80"])


@pytest.mark.parametrize("itemsize", [4, 8])
def test_any_tiling_fits_in_shared_memory_and_covers_the_depth(itemsize):
    rng = random.Random(0)
    for _ in range(300):
        size = matmul.Sizes(rng.choice([1, 1, 7, 512]), *(int(2 ** rng.uniform(1, 17)) for _ in range(3)))
        rows, columns, depth, stretch = matmul.tiling(size, itemsize)
        assert max(depth * (16 * (rows + columns) + 8), 256 * rows * columns) * itemsize <= 48 << 10
        assert depth in (16, 32, 64) and stretch % depth == 0 and stretch < size.depth + depth


def test_a_long_depth_is_shared_among_blocks(cuda):
    fast = check(lambda a, b: a.mT @ b, numbers((2, 1500, 5), (2, 1500, 9)), cuda)
    assert calls_of(fast)[0].launch.blocks > 8


SUMS = [
    ((30_011,), (0,)),
    ((3, 9_001), (1,)),
    ((2_003, 7), (0,)),
    ((701, 45), (0,)),
    ((3, 1_100), (0,)),
    ((37, 130), (1,)),
    ((40, 3, 201), (0, 2)),
    ((5, 300, 6), (1,)),
]


def test_reductions_within_and_among_blocks(cuda):
    def reductions(*arrays):
        return [
            [(y := x * 2).sum(dims), y, x.amax(dims), (x * 50).long().sum(dims), (x > 3).any(dims)]
            for x, (_, dims) in zip(arrays, SUMS, strict=True)
        ]

    arrays = numbers(*(shape for shape, _ in SUMS))
    fast = check(reductions, arrays, cuda)
    assert "last_to_arrive" in text_of(fast)
    # The counters are left at zero, so the next run finds the last block again.
    again = [placed(each, cuda) for each in arrays]
    assert fast(*again)[0][0].item() == pytest.approx(2 * arrays[0].sum(dtype=float), rel=1e-4)


@pytest.mark.parametrize("shape", [(9, 5), (130, 100), (3, 700)])
def test_a_softmax_and_a_norm_are_one_launch_each(shape, cuda):
    for function in (lambda x: x.softmax(-1), lambda x: F.layer_norm(x, x.shape[-1:])):
        assert len(calls_of(check(function, numbers(shape), cuda))) == 1


def test_rows_that_read_other_rows_wait_for_them(cuda):
    def crossing(x):
        y = x.softmax(-1)
        return (y + y.T).sum(-1), (y[1:] - y[:-1]).amax(-1), y / y.sum(-1)

    check(crossing, numbers((140, 140)), cuda)


def test_large_kernels_and_64_bit_offsets(cuda, monkeypatch):
    monkeypatch.setattr(body, "NARROW", 0)
    monkeypatch.setattr(loops, "LARGE", 1000)

    def mixed(x, image, weight, rows):
        picked = x[rows].index_add(0, rows % 3, x[: len(rows)])
        return x.T.exp() + 1, x.sum(0), x.softmax(1), picked, F.conv_transpose2d(image, weight, stride=2)

    fast = check(mixed, [*numbers((301, 9), (2, 3, 4, 5), (3, 4, 3, 3)), np.array([5, 300, 5, 0])], cuda)
    assert "(int)" not in text_of(fast)
    compile_with_nvrtc(sources_of(calls_of(fast)), "-Ofc=max", architectures=["sm_90"])


@pytest.mark.parametrize("dtype", [nbdl.float16, nbdl.bfloat16])
def test_every_16_bit_float_converts_as_on_the_cpu(dtype, cuda):
    if dtype is nbdl.bfloat16:
        pytest.importorskip("ml_dtypes")
    narrow = nbdl.arange(-(2**15), 2**15).to(nbdl.int16).view(dtype)
    wide = narrow.float()
    between = ((wide[1:].double() + wide[:-1].double()) / 2).float()
    given = narrow.to(cuda), between.to(cuda)
    (widened, rounded), _ = natively(lambda a, b: (a.float(), b.to(dtype)), lambda: given)
    np.testing.assert_array_equal(widened.cpu().numpy(), wide.numpy())
    np.testing.assert_array_equal(rounded.cpu().float().numpy(), between.to(dtype).float().numpy())


def test_extreme_values_come_out_as_on_the_cpu(cuda):
    floats = np.array([np.nan, np.inf, -np.inf, -0.0, 0.0, 1.5, -3e38], np.float32)
    whole = np.array([-(2**63), 2**63 - 1, -1, 64, 7, -7, 1])

    def extremes(a, b, i, j):
        arithmetic = [a.maximum(b), a.minimum(b), (a + b).amax(1), a * b, a.exp(), a.sign(), a.relu()]
        integers = [i + j, i * j, -i, i.abs(), i >> j, i << j, i.to(nbdl.int8) * j.to(nbdl.int8), i[1:] // j]
        return arithmetic + integers

    check(extremes, [floats[:, None], floats, whole[:, None], whole], cuda)


def test_scatters_add_up_in_every_dtype(cuda):
    rows = np.random.default_rng(0).integers(0, 7, 300)
    kinds = ("bool", "uint8", "int8", "int16", "int32", "int64", "float32", "float64")
    values = [(np.arange(900).reshape(300, 3) % 11 - 3).astype(kind) for kind in kinds]
    fast = check(lambda rows, *xs: [x[:7].index_put((rows,), x, True) for x in xs], [rows, *values], cuda)
    compile_with_nvrtc(sources_of(calls_of(fast)), "-Ofc=max", architectures=["sm_80"])


def test_deterministic_scatters_use_the_order_of_the_indices(cuda):
    rows, (x,) = np.random.default_rng(0).integers(0, 7, 2000), numbers((2000, 5))
    want = np.zeros((7, 5), np.float32)
    np.add.at(want, rows, x)
    given = placed(rows, cuda), placed(x, cuda)
    _, fast = natively(lambda rows, x: x.new_zeros(7, 5).index_put((rows,), x, True), lambda: given)
    nbdl.use_deterministic_algorithms(True)
    try:
        np.testing.assert_array_equal(fast(*given).cpu().numpy(), want)
    finally:
        nbdl.use_deterministic_algorithms(False)
    assert fast.stats.compiles == 1


def test_walks_are_called_apart_only_if_they_are():
    rng, apart = random.Random(0), 0
    whole = np.arange(4 * 6 * 8).reshape(4, 6, 8)

    def part():
        cuts = [
            slice(a := rng.randrange(n), rng.randint(a + 1, n), rng.choice([1, 1, 2])) for n in whole.shape
        ]
        view = whole[tuple(cuts)][:: rng.choice([1, -1])].transpose(rng.sample(range(3), 3))
        return view, Spec(view.shape, FLOAT32, tuple(step // 8 for step in view.strides), int(view[0, 0, 0]))

    for _ in range(2000):
        (a, one), (b, other) = part(), part()
        if hazards.are_apart(one, other):
            apart += 1
            assert not np.intersect1d(a, b).size
    assert apart > 1000


def test_stores_to_other_parts_run_together_and_to_the_same_part_in_turn(cuda):
    assert len(calls_of(check(lambda *xs: nbdl.cat(xs, 1), numbers((300, 9), (300, 5), (300, 7)), cuda))) == 1

    def rewritten(x):
        y = x * 1
        first = y[:, :9].sum(0)
        y[:, 9:] = 5
        y[:, :9] = y[:, 9:] + x[:, :9]
        y[150:] += 1
        return y, first

    check(rewritten, numbers((300, 18)), cuda)
