"""Tensors as Python objects: printing, copying, NumPy, random numbers, and where errors point."""

import copy
import pickle

import numpy as np
import pytest
import torch

import nbdl
from nbdl import nn
from tests.parity import assert_same


@pytest.mark.parametrize(
    "make",
    [
        lambda t: t.tensor([1.0, -20.0]),
        lambda t: t.tensor([[0.5, 1.25], [3.0, 4.0]], requires_grad=True),
        lambda t: t.tensor([1e-7, 1.0]),
        lambda t: t.tensor(2.5, dtype=t.float64),
        lambda t: t.tensor([True, False]),
        lambda t: t.arange(5000),
        lambda t: t.zeros(0, 3),
        lambda t: t.ones(2, 2, 2, dtype=t.int8),
    ],
)
def test_repr_reads_as_torchs(make):
    assert repr(make(nbdl)).split() == repr(make(torch)).replace("torch", "nbdl").split()


def test_python_protocols():
    x = nbdl.tensor([[1, 2], [3, 4]])
    assert [row.tolist() for row in x] == [[1, 2], [3, 4]]
    assert (f"{x[0, 1] / 3:.2f}", int(x[1, 0]), "abc"[x[0, 0]], 4 in x, x == "text") == (
        "0.67",
        3,
        "b",
        True,
        False,
    )
    assert (x.shape, x.shape[1:].numel(), x.T.stride(), x.T.is_contiguous()) == ((2, 2), 2, (1, 2), False)
    assert nbdl.Tensor(2, 3).shape == nbdl.Tensor(nbdl.Size([2, 3])).shape == (2, 3)
    assert x.to("cpu") is x and str(x.device) == "cpu"
    with pytest.raises(RuntimeError, match="'cuda' is not available"):
        x.to("cuda")


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies(duplicate):
    original = nn.Parameter(nbdl.ones(2, dtype=nbdl.float64))
    original.note = "mine"
    twin = duplicate(original)
    twin.data.zero_()
    assert (type(twin), twin.requires_grad, twin.note, twin.dtype) == (
        nn.Parameter,
        True,
        "mine",
        nbdl.float64,
    )
    assert original.tolist() == [1, 1]


def test_numpy_shares_memory_both_ways():
    array = np.zeros((2, 3), np.float32)
    x = nbdl.from_numpy(array[:, 1:])
    x += 1
    x.numpy()[0, 0] = 7
    assert array.tolist() == [[0, 7, 1], [0, 1, 1]]
    assert np.asarray(x, np.float64).tolist() == nbdl.tensor(array)[:, 1:].tolist()


def test_arrays_that_cannot_be_shared_or_written():
    with pytest.raises(ValueError, match="negative"):
        nbdl.from_numpy(np.arange(3)[::-1])
    with pytest.raises(TypeError, match="no dtype for NumPy's complex128"):
        nbdl.from_numpy(np.ones(2, complex))
    frozen = nbdl.from_numpy(np.frombuffer(bytes(8), np.float32))
    for write in (frozen.zero_, frozen.data.zero_, lambda: frozen.__setitem__([0], 1.0)):
        with pytest.raises(RuntimeError, match="read-only"):
            write()


@pytest.mark.parametrize(
    "draw",
    [
        lambda t: [t.rand(3, 5), t.rand(3, dtype=t.float64), t.empty(4).uniform_(-2, 3)],
        lambda t: [
            t.randn(3),
            t.randn(()),
            t.randn(16),
            t.randn(5, 7),
            t.randn(20, dtype=t.float64),
            t.empty(40).normal_(1, 2),
        ],
        lambda t: [t.randint(10, (5,)), t.randint(-5, 2**40, (3,)), t.randint(2, size=(4,), dtype=t.uint8)],
        lambda t: [
            t.randperm(0),
            t.randperm(50),
            t.empty((), dtype=t.int64).random_(),
            t.empty(3).random_(7),
        ],
        lambda t: [t.rand(2, generator=t.Generator().manual_seed(9)), t.rand(2)],
    ],
)
def test_one_seed_gives_torchs_numbers(draw):
    nbdl.manual_seed(5)
    torch.manual_seed(5)
    assert_same(draw(nbdl), draw(torch))


def test_random_state_resumes():
    nbdl.manual_seed(1)
    nbdl.randn(1)
    state = nbdl.get_rng_state()
    first = nbdl.randn(3).tolist()
    nbdl.set_rng_state(state)
    assert nbdl.randn(3).tolist() == first
    with pytest.raises(RuntimeError, match="random state"):
        nbdl.set_rng_state(state[:-8])


def test_dropout_masks_are_even_and_unrelated():
    nbdl.manual_seed(0)
    masks = np.stack([nn.functional.dropout(nbdl.ones(40_000), 0.25).numpy() > 0 for _ in range(4)])
    np.testing.assert_allclose(masks.mean(1), 0.75, atol=0.01)
    related = np.corrcoef(np.concatenate([masks[:, 1:], masks[:, :-1]]))
    assert np.abs(related - np.eye(8)).max() < 0.025


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(nn.Linear(64, 32), nn.ReLU())
        self.head = nn.Linear(48, 10)

    def forward(self, x):
        return 1 + self.head(self.blocks(x))


@pytest.mark.parametrize("hybrid", [False, True])
def test_shape_error_names_the_line_the_layer_and_both_shapes(hybrid):
    model = Net().hybridize(hybrid)
    with pytest.raises(RuntimeError) as raised:
        model(nbdl.ones(5, 64))
    text = str(raised.value)
    assert "(5, 32)" in text and "(10, 48)" in text and "model.head: Linear(in_features=48" in text
    assert "return 1 + self.head(self.blocks(x))\n               ^^^^^^^^^^^^^^^^^^^^^^^^^\n" in text
    assert raised.value.sites[0].text.strip() == "self.head = nn.Linear(48, 10)"
