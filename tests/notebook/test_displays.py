"""Tensors and modules as HTML."""

import base64
import io
import re
from html import unescape
from types import SimpleNamespace

import numpy as np
import pytest
from IPython.core.formatters import DisplayFormatter
from PIL import Image

import nbdl
from nbdl import nn
from nbdl.notebook import displays
from nbdl.notebook.displays.markup import MAGENTA

pytestmark = pytest.mark.filterwarnings("error")


def formats(thing):
    shell = SimpleNamespace(display_formatter=DisplayFormatter())
    displays.register(shell)
    return shell.display_formatter.format(thing)[0]


def text(thing):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", formats(thing)["text/html"])).split())


def test_a_tensor_has_its_shape_statistics_and_values():
    tensor = nbdl.tensor(
        [[1.0, 2, 3, 0, 4], [float("nan"), float("inf"), -2, 5, float("nan")]], requires_grad=True
    )
    assert text(tensor).startswith(
        "Tensor 2 × 5 · float32 · requires grad min -2 max 5 mean 1.857 std 2.41 zeros 1 NaN 2 inf 1"
    )
    assert " ".join(repr(tensor).split()) in text(tensor)
    assert formats(tensor)["text/plain"] == repr(tensor)
    assert "text/html" not in formats(nbdl.tensor(1.5))


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e9, 1), (0, 1e300), (0, 1e-300)])
def test_statistics_are_numpy_s_at_any_size_of_value(offset, scale):
    values = np.random.default_rng(0).standard_normal((3, 200_000)) + 0.5
    shown = text(nbdl.from_numpy(values * scale + offset).T)
    assert f"mean {values.mean() * scale + offset:.4g} std {values.std(ddof=1) * scale:.4g}" in shown


@pytest.mark.parametrize(
    "shape", [(9,), (1, 5000, 1), (2, 3000), (3, 9, 700), (20, 3, 8, 8), (2, 2, 2, 2, 2)]
)
def test_every_dtype_and_shape_has_a_picture(shape):
    values = nbdl.arange(int(np.prod(shape))).reshape(shape) % 7
    tensors = [values.to(dtype) for dtype in (nbdl.bool, nbdl.uint8, nbdl.int64, nbdl.bfloat16, nbdl.float16)]
    for tensor in [*tensors, values * 0, values / 0, -values.double() * 1e307]:
        assert "<img" in formats(tensor)["text/html"]


def test_one_nan_among_a_million_shows_in_the_picture():
    tensor = nbdl.ones(1000, 1000)
    tensor[999, 3] = float("nan")
    encoded = re.search(r"image/png;base64,([^\"]*)", formats(tensor)["text/html"])[1]
    pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(encoded))))
    assert np.argwhere((pixels[..., :3] == MAGENTA).all(-1)).tolist() == [[len(pixels) - 1, 0]]


def test_the_matrices_of_one_picture_share_a_scale():
    tensor = nbdl.ones(3, 4, 4) * nbdl.tensor([0.1, 0.6, 1.0]).reshape(3, 1, 1)
    encoded = re.search(r"image/png;base64,([^\"]*)", formats(tensor)["text/html"])[1]
    opacity = np.asarray(Image.open(io.BytesIO(base64.b64decode(encoded))))[0, :, 3]
    assert opacity[0] < opacity[len(opacity) // 2] < opacity[-1]


def test_a_module_is_a_tree_with_counts():
    tied = nn.Linear(4, 4, bias=False)
    model = nn.Sequential(
        nn.Embedding(10, 4).requires_grad_(False), nn.Linear(4, 4), nn.Linear(4, 4), tied, tied
    )
    shown = text(model)
    assert "40 0: Embedding (10, 4) frozen" in shown
    assert "40 1-2: 2 × Linear (in_features=4, out_features=4, bias=True) 20 each" in shown
    assert "16 4: Linear" in shown and "16 weight: 4 × 4" in shown
    assert shown.endswith("96 parameters · 56 trainable · 384 bytes · training mode")
    assert formats(model)["text/plain"] == repr(model)


def test_odd_modules():
    assert "lazy layers not counted" in text(nn.LazyLinear(3))
    assert "text/html" not in formats(nn.LazyLinear(3).weight)
    many = nn.ModuleDict({f"layer{i}": nn.ReLU() for i in range(2000)})
    assert "and 1,401 more" in text(many)

    class Own(nn.Module):
        def __repr__(self):
            return "mine"

    class Rich(nn.Module):
        def _repr_html_(self):
            return "<p>mine</p>"

    assert formats(Own()) == {"text/plain": "mine"}
    assert formats(Rich())["text/html"] == "<p>mine</p>"
