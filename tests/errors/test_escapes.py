"""What NumPy or Python raises inside nbdl keeps its type and text, and gains the user's line."""

import pytest

import nbdl
from nbdl import nn
from nbdl.core.stepwise import tensors
from nbdl.ops import Kind, Op
from nbdl.ops.table import TABLE

WAYS = {
    "eager": lambda f: f,
    "compiled": nbdl.compile,
    "hybrid": lambda f: nbdl.hybrid()(f),
}


def refuse(x):
    raise FloatingPointError("from the kernel")


@pytest.fixture
def ops():
    """One op whose kernel raises, and one whose gradient uses it."""
    Op(Kind.LIBRARY, "failing(x)", rule=lambda x: x, kernel=refuse)
    Op(Kind.LIBRARY, "fragile(x)", rule=lambda x: x, kernel=abs, grads=[lambda m, g: m.failing(g)])
    yield
    del TABLE["failing"], TABLE["fragile"]


@pytest.mark.parametrize("way", WAYS)
def test_from_a_kernel(ops, way):
    def run():
        y = tensors.failing(nbdl.ones(2, 3))
        return y.sum().item()

    with pytest.raises(FloatingPointError) as caught:
        WAYS[way](run)()
    assert str(caught.value) == "from the kernel"
    assert caught.value.sites[0].text.strip().startswith("y = tensors.failing")
    (note,) = caught.value.__notes__
    assert "raised in failing, on shapes (2, 3)" in note and "item()" not in note


@pytest.mark.parametrize(("way", "hooked"), [*((way, False) for way in WAYS), ("eager", True)])
def test_from_a_formula(ops, way, hooked):
    def run():
        w = nbdl.ones(3, requires_grad=True)
        if hooked:
            w.register_hook(lambda grad: grad)
        y = tensors.fragile(w)
        y.sum().backward()

    with pytest.raises(FloatingPointError) as caught:
        WAYS[way](run)()
    lines = [site.text.strip() for site in caught.value.sites]
    assert lines[0] == "y = tensors.fragile(w)"
    assert len(caught.value.__notes__) == 1


def test_a_broadcast_too_large_for_any_memory():
    column = nbdl.ones(1, 1).expand(1 << 28, 1)
    with pytest.raises(MemoryError) as caught:
        column + column.view(-1)
    assert "column + column" in caught.value.sites[0].text and "broadcast" in caught.value.fix


def test_a_wrong_call_names_the_layer_and_the_users_own_exception_is_untouched():
    class Net(nn.Module):
        def forward(self, x):
            raise KeyError("mine")

    model = nn.Sequential(nn.ReLU(), nn.Bilinear(2, 2, 2))
    with pytest.raises(TypeError) as caught:
        model(nbdl.ones(2))
    assert "in layer model[1]: Bilinear" in caught.value.__notes__[0]
    with pytest.raises(KeyError) as caught:
        nn.Sequential(Net())(nbdl.ones(2))
    assert not vars(caught.value)
