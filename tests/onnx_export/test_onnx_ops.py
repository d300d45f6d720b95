"""onnxruntime against nbdl: every op of the table, the functions built on them, and the layers."""

from contextlib import nullcontext, suppress

import numpy as np
import onnx
import onnxruntime
import pytest

import nbdl
from nbdl.core.dispatch import apply
from nbdl.ops import TABLE, views
from tests.nn.cases import flattened, scope
from tests.nn.test_layer_families import LAYERS
from tests.nn.test_layers import LAYERS as SIMPLE_LAYERS
from tests.runtime.samples import Samples
from tests.runtime.test_function_families import NATIVE, expressions
from tests.runtime.test_functions import CASES, evaluator

INEXPRESSIBLE = """uniform inv solve solve_triangular pinv cofactors slogdet matrix_exp cholesky qr eigh
eigvalsh svd svdvals cumprod logcumsumexp running_leader lgamma""".split()  # noqa: SIM905


def session_for(program):
    onnx.checker.check_model(program.model_proto, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(program.model_proto.SerializeToString(), options)


def check(session, function, inputs, tolerance=2e-5):
    feed = {each.name: np.array(x.numpy()) for each, x in zip(session.get_inputs(), inputs, strict=True)}
    with nbdl.no_grad():
        wanted = [x for x in flattened(function(*(x.clone() for x in inputs))) if isinstance(x, nbdl.Tensor)]
    for got, want in zip(session.run(None, feed), wanted, strict=True):
        np.testing.assert_allclose(got, want.numpy(), rtol=tolerance, atol=tolerance, strict=True)


def check_function(function, inputs, **options):
    check(
        session_for(nbdl.onnx.export(function, tuple(inputs), dynamic_axes={}, **options)), function, inputs
    )


@pytest.mark.parametrize("name", sorted(set(TABLE) - {"write", "dropout", "polygamma", *INEXPRESSIBLE}))
def test_op(name):
    op, checked = TABLE[name], 0
    for sample in op.samples(Samples()):
        count = len(sample) - len(op.attrs)
        arrays, attrs = sample[:count], sample[count:]
        # onnxruntime has few kernels for float64, and not all take empty tensors.
        arrays = [x.astype(np.float32) if x.dtype == np.float64 else x for x in arrays]
        if not all(x.size for x in arrays):
            continue

        def function(_, *inputs, attrs=attrs):
            return inputs[0].reshape(*attrs) if op is views.reshape else apply(op, inputs, attrs)

        check_function(function, [nbdl.zeros(1), *(nbdl.tensor(np.array(x)) for x in arrays)])
        checked += 1
    assert checked


@pytest.mark.parametrize("name", INEXPRESSIBLE)
def test_an_op_that_onnx_lacks_is_named(name):
    op = TABLE[name]
    sample = op.samples(Samples())[-1]
    count = len(sample) - len(op.attrs)
    inputs = tuple(nbdl.tensor(np.array(x)) for x in sample[:count])
    with pytest.raises(NotImplementedError, match=f"(?s)cannot express .*{name}.*test_onnx_ops.py, line"):
        nbdl.onnx.export(lambda *given: apply(op, given, sample[count:]), inputs)


NO_KERNEL = ("gamma", "log_ndtr(d")
"""ONNX has no lgamma, and onnxruntime no float64 Tan or Erf."""
NO_TENSOR = ("broadcast_shapes", "t.numel", "k.type()", "isinstance", "is_same_size", "typename")
BY_VALUE = (
    "m[b]",
    "x[:, b]",
    "[b[:, 0]]",
    "b[:, 0], 2]",
    "m[m > 100]",
    "nonzero(",
    "t.where(b)",
    "one_hot(j)",
)
"""The result's shape depends on the values."""
EXPRESSIONS = [x for x in CASES + expressions(NATIVE) if not any(part in x for part in NO_KERNEL + NO_TENSOR)]


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_expression(expression):
    function, arrays = evaluator(nbdl, expression)
    refused = any(part in expression for part in BY_VALUE) and "count_" not in expression
    with pytest.raises(NotImplementedError, match="needs the values") if refused else nullcontext():
        check_function(
            lambda _, *x: function(*x), [nbdl.zeros(1), *(nbdl.tensor(np.array(x)) for x in arrays)]
        )


OTHERWISE = ("x(0, ", "pack_padded", "Fractional", "AdaptiveLogSoftmax", "CTCLoss")
"""Empty, random, or in need of their inputs' values."""


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("source", "arguments"),
    [case for case in LAYERS if not any(part in str(case) for part in OTHERWISE)]
    + [(each, "x(5, 3)") for each in SIMPLE_LAYERS],
)
def test_layer(source, arguments):
    names = scope(nbdl, "float32")
    layer = eval(source, names).float().eval()
    args, kwargs = eval(f"(lambda *a, **k: (a, k))({arguments})", names)
    inputs = [x.detach() for x in args if isinstance(x, nbdl.Tensor)]

    def function(*given):
        given = list(given)
        return layer(*(given.pop(0) if isinstance(x, nbdl.Tensor) else x for x in args), **kwargs)

    function(*(x.clone() for x in inputs))
    session = session_for(nbdl.onnx.export(function, tuple(inputs)))
    check(session, function, inputs)
    dynamic = [each.shape[:1] == ["batch"] for each in session.get_inputs()]
    for batch in (1, 23):
        given = [x[nbdl.arange(batch) % len(x)] if d else x for x, d in zip(inputs, dynamic, strict=True)]
        with suppress(RuntimeError):  # of nbdl's, where the first dimension is no batch
            check(session, function, given)
