"""Whole models, their dynamic dimensions, and the arguments of `onnx.export`."""

import inspect
import io
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import nbdl
from benchmarks.models import MAIN
from nbdl import nn
from nbdl.nn import functional as F
from nbdl.onnx import Dim, TrainingMode, _program, export
from tests.onnx_export.test_onnx_ops import check, session_for


@pytest.fixture(autouse=True)
def seeded():
    nbdl.manual_seed(0)


@pytest.mark.parametrize("name", MAIN)
def test_the_benchmarks_models_take_any_batch(name):
    model = MAIN[name]
    module = model.module(nbdl).eval()
    module.load_state_dict({key: nbdl.tensor(value) for key, value in model.weights().items()}, strict=False)
    example, *others = (nbdl.tensor(replace(model, batch_size=size).batch()[0]) for size in (2, 1, 4))
    session = session_for(export(module, (example,)))
    for x in (example, *others):
        check(session, module, [x], 1e-4)


class Writer(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(9, 8), nn.Embedding(40, 8)
        self.block = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.memory = nn.GRU(8, 4, bidirectional=True, batch_first=True)
        self.register_buffer("later", nbdl.ones(40, 40).triu(1) > 0)

    def forward(self, tokens):
        batch, length = tokens.shape
        x = self.words(tokens) + self.places(nbdl.arange(length))
        x, _ = self.memory(self.block(x, self.later[:length, :length]), nbdl.zeros(2, batch, 4))
        return x[:, -1] / length**0.5, x.reshape(batch * length, -1)


@pytest.mark.parametrize(
    "options",
    [
        {"dynamic_axes": {"tokens": {0: "batch", 1: "length"}}},
        {"dynamic_axes": {"tokens": [0, 1]}, "opset_version": 11},
        {"dynamic_shapes": {"tokens": {0: Dim("batch"), 1: Dim("length", max=40)}}, "opset_version": 14},
        {"dynamic_shapes": ([Dim.DYNAMIC, Dim.AUTO],), "opset_version": 21},
    ],
    ids=str,
)
def test_the_batch_and_the_length_change_apart(options):
    model = Writer().eval()
    session = session_for(export(model, (nbdl.randint(9, (1, 40)),), **options))
    for shape in [(1, 1), (6, 6), (17, 21), (2, 40)]:
        check(session, model, [nbdl.randint(9, shape)])


def test_an_images_size_may_change():
    model = nn.Sequential(
        nn.Conv2d(3, 4, 3, 2, 1),
        nn.BatchNorm2d(4),
        nn.ReLU(True),
        nn.MaxPool2d(2),
        nn.Upsample(scale_factor=2),
        nn.ConvTranspose2d(4, 4, 2, 2),
        nn.GroupNorm(2, 4),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
    ).eval()
    program = export(model, nbdl.randn(1, 3, 16, 16), dynamic_axes={"input": {0: "n", 2: "h", 3: "w"}})
    session = session_for(program)
    assert session.get_outputs()[0].shape == ["n", 4]
    for shape in [(2, 3, 9, 30), (1, 3, 51, 6)]:
        check(session, model, [nbdl.randn(shape)])


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize(("mode", "rank"), [("linear", 1), ("bilinear", 2), ("bicubic", 2), ("trilinear", 3)])
def test_resizing_takes_any_size(mode, rank, opset):
    def function(x):
        half = F.interpolate(x, scale_factor=0.5, mode=mode)
        aligned = F.interpolate(x, scale_factor=2, mode=mode, align_corners=True)
        return F.interpolate(half, x.shape[2:], mode=mode), aligned, F.interpolate(x, (3,) * rank, mode=mode)

    example = nbdl.randn(1, 2, *[6] * rank)
    session = session_for(export(function, example, dynamic_axes={"x": [0, 2]}, opset_version=opset))
    for size in (2, 3, 15):
        check(session, function, [nbdl.randn(2, 2, size, *example.shape[3:])])


def in_place(x):
    out = nbdl.zeros(len(x), 5)
    out[:, 1:4] = x
    out[0] += 1
    out.t()[4].sub_(x.sum(1))
    return out


BY_SIZE = [
    in_place,
    lambda x: x.view(x.size(0) * 3)[len(x) // 2 :],
    lambda x: x.sum(0) / len(x) + x.mean(0) * (1 / len(x)),
    lambda x: nbdl.cat([x, nbdl.ones(len(x) + 1, 3)]).std(0),
    lambda x: x @ x.T * nbdl.eye(len(x)) + nbdl.ones(len(x), len(x)).tril(),
    lambda x: x[nbdl.arange(len(x)), x.argmax(1)],
    lambda x: x * nbdl.arange(0, len(x) / 2, 0.5)[:, None] + nbdl.arange(len(x), 0, -1)[:, None],
    lambda x: x[::2].flip(0).cumsum(0),
    lambda x: nbdl.full((len(x),), float(len(x))) + x[-1, 0],
    lambda x: F.pad(x, (1, 1, 0, 2)).sort(0).values,
]


@pytest.mark.parametrize("function", BY_SIZE, ids=range(len(BY_SIZE)))
def test_numbers_that_follow_from_the_batch(function):
    session = session_for(export(function, (nbdl.randn(4, 3),), dynamic_axes={"x": [0]}))
    for batch in (1, 4, 14, 37):
        check(session, function, [nbdl.randn(batch, 3)])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: sum(row for row in x),
        lambda x: x * 2 if len(x) == 1 else x + 1,
        lambda x: x * (len(x) % 3),
        lambda x: x[:20] + 1,
        lambda x: x * nbdl.tensor(np.cos(np.arange(len(x))), dtype=x.dtype)[:, None],
    ],
    ids=range(5),
)
def test_what_holds_for_one_batch_only_is_refused_or_fixed(function):
    x = nbdl.randn(4, 3)
    with pytest.raises(
        NotImplementedError, match=f"(?s)line {function.__code__.co_firstlineno}.*dynamic_axes"
    ):
        export(function, x, dynamic_axes={"x": [0]})
    with pytest.warns(UserWarning, match="the batch is fixed"):
        session = session_for(export(function, x))
    assert session.get_inputs()[0].shape == [4, 3]
    check(session, function, [x])


@pytest.mark.parametrize(
    "function",
    [lambda x: x if x.sum() > 0 else -x, lambda x: x * x.max().item(), lambda x: nbdl.tensor(x.numpy())],
    ids=range(3),
)
def test_a_value_that_python_reads_is_refused_on_its_line(function):
    with pytest.raises(
        NotImplementedError, match=f"(?s)needs the values.*line {function.__code__.co_firstlineno}"
    ):
        export(function, nbdl.randn(4, 3))


def test_what_does_not_depend_on_the_inputs_may_be_anything():
    weight = nbdl.rand(3, 3) + nbdl.eye(3)

    def function(x):
        x.inverse()  # which nothing uses
        return x @ weight.inverse() * weight.cumprod(0).sum().item()

    x = nbdl.randn(3, 3)
    check(session_for(export(function, x)), function, [x], 1e-3)


class Forgetful(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 200), nn.BatchNorm1d(200), nn.Dropout())
        self.last = None

    def forward(self, x):
        self.last = self.layers(x)
        return self.last


def test_exporting_leaves_the_model_and_the_generator_alone():
    model, x = Forgetful(), nbdl.randn(8, 3)
    model.hybridize()
    state, generator = {key: value.clone() for key, value in model.state_dict().items()}, nbdl.get_rng_state()
    assert export(model, x, verify=True)(x)[0].count_nonzero() == 1600
    with pytest.warns(UserWarning, match="changes layers.1.num_batches_tracked"), nbdl.hybrid():
        program = export(model, x, training=TrainingMode.PRESERVE)
    assert 600 < program(x)[0].count_nonzero() < 1000
    assert model.training and model.last is None and nbdl.equal(generator, nbdl.get_rng_state())
    assert all(nbdl.equal(value, state[key]) for key, value in model.state_dict().items())


def test_noise_is_drawn_anew():
    program = export(lambda x: x + 2 * nbdl.randn_like(x), nbdl.zeros(2, 50))
    first, second = (program(nbdl.ones(200, 50))[0] for _ in range(2))
    assert abs(first.mean() - 1) < 0.2 and abs(first.std() - 2) < 0.2 and not nbdl.equal(first, second)


def test_half_precision():
    model, x = nn.Sequential(nn.Linear(3, 4), nn.GELU()).half(), nbdl.randn(2, 3).half()
    check(session_for(export(model, x)), model, [x], 2e-3)


def test_nested_arguments_and_results_are_named():
    def function(pair, scale, *, extra):
        return {"sum": pair[0] + pair[1] * scale, "rest": (extra["bias"], None, nbdl.ones(1))}

    a, b = nbdl.randn(2, 3), nbdl.randn(2, 3)
    program = export(function, ([a, b], 2), kwargs={"extra": {"bias": nbdl.ones(5)}}, input_names=["first"])
    session = session_for(program)
    assert [(x.name, x.shape) for x in session.get_inputs()] == [
        ("first", ["batch", 3]),
        ("pair_1", ["batch", 3]),
        ("extra_bias", [5]),
    ]
    assert [x.name for x in session.get_outputs()] == ["sum", "rest_0", "rest_2"]
    nbdl.testing.assert_close(program(b, a, nbdl.ones(5))[0], b + a * 2)


def test_files_streams_and_weights(tmp_path, monkeypatch, capsys):
    model, x, stream = nn.Linear(30, 20), nbdl.randn(2, 30), io.BytesIO()
    export(model, x, stream, verbose=True)
    export(model, x, tmp_path / "a.onnx")
    assert stream.getvalue() == (tmp_path / "a.onnx").read_bytes() and "Gemm" in capsys.readouterr().out
    assert [each.name for each in onnx.load(tmp_path / "a.onnx").graph.initializer] == ["weight", "bias"]
    bare = export(model, x, export_params=False).model_proto.graph
    assert [each.name for each in bare.input] == ["input", "weight", "bias"] and not bare.initializer
    monkeypatch.setattr(_program, "LARGEST_FILE", 100)
    export(model, x, tmp_path / "b.onnx")
    assert (tmp_path / "b.onnx.data").stat().st_size == 2400
    check(onnxruntime.InferenceSession(tmp_path / "b.onnx"), model, [x])


def test_it_takes_the_arguments_of_pytorch():
    theirs = inspect.signature(torch.onnx.export).parameters
    defaults = {
        name: each.default
        for name, each in list(theirs.items())[2:]
        if "enum" not in type(each.default).__name__.lower()
    }
    del defaults["training"], defaults["operator_export_type"]
    assert export(nn.ReLU(), (nbdl.ones(1),), **defaults).model_proto.graph.node[0].op_type == "Relu"


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"dynamic_axes": {"imput": [0]}}, ValueError, "names 'imput'"),
        ({"dynamic_axes": {"input": [2]}}, ValueError, "no dimension 2"),
        ({"dynamic_axes": {"input": [1]}}, RuntimeError, "other sizes"),
        ({"dynamic_shapes": {"z": {0: "n"}}}, ValueError, "arguments"),
        ({"input_names": ["a", "b"]}, ValueError, "has 1 input"),
        ({"input_names": "a"}, TypeError, "list of names"),
        ({"input_names": ["a"], "output_names": ["a"]}, ValueError, "distinct"),
        ({"opset_version": 99}, ValueError, "opset_version"),
        ({"report": True}, NotImplementedError, "report"),
        ({"opset": 17}, TypeError, "opset"),
    ],
)
def test_bad_arguments_write_nothing(options, kind, message, tmp_path):
    with pytest.raises(kind, match=message):
        export(nn.Linear(3, 2), nbdl.ones(2, 3), tmp_path / "a.onnx", **options)
    assert not list(tmp_path.iterdir())


def test_an_op_that_needs_a_later_opset_says_which():
    with pytest.raises(NotImplementedError, match=r"(?s)BitwiseAnd.*opset_version=18"):
        export(lambda x: x & 3, nbdl.arange(3), opset_version=13)
