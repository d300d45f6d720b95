"""Making tensors: from data, or filled by a rule."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from nbdl.base import devices, dtypes, formats, gpu
from nbdl.base.context import local
from nbdl.base.devices import CPU
from nbdl.base.errors import error
from nbdl.base.sites import here
from nbdl.core.arguments import factory, made_with, named, pinned
from nbdl.core.columns import numbers_of
from nbdl.core.dispatch import apply, scalar
from nbdl.core.moving import carry
from nbdl.core.origins import entered
from nbdl.core.tensors import Tensor, expect_tensor, method, note, wrap
from nbdl.ops import elementwise, half, move
from nbdl.ops.spec import Shape

__all__ = [
    "arange", "as_tensor", "asarray", "empty", "empty_like", "eye", "from_numpy", "frombuffer", "full",
    "full_like", "linspace", "logspace", "ones", "ones_like", "scalar_tensor", "tensor", "zeros",
    "zeros_like",
]  # fmt: skip

DType = dtypes.dtype | None
Device = devices.device | str | None


def sizes(given: Sequence[Any]) -> Shape:
    """The integers of `f(2, 3)` or of `f((2, 3))`."""
    if len(given) == 1 and isinstance(given[0], tuple | list):
        given = given[0]
    try:
        return tuple(map(operator.index, given))
    except TypeError:
        fix = "divide with //, since / gives a float" if any(isinstance(n, float) for n in given) else ""
        raise error(TypeError, f"expected sizes that are integers, got {tuple(given)}", fix) from None


def new_shape(given: Sequence[Any]) -> Shape:
    shape = sizes(given)
    if shape and min(shape) < 0:
        raise error(RuntimeError, f"cannot make a tensor with a negative dimension: {shape}")
    return shape


def kind_of(dtype: DType, otherwise: dtypes.dtype | None = None) -> np.dtype:
    return (otherwise or dtypes.default.floating)._numpy if dtype is None else dtypes.as_dtype(dtype)._numpy


def adopt(array: Any, requires_grad: bool = False, device: Device = CPU) -> Tensor:
    """A tensor on `device` of a new array that nothing else refers to."""
    made = entered("numbers", wrap(array if device is CPU else carry(array, devices.resolve(device))))
    made._storage.made_at = here()
    recorder = local.context.recorder
    if recorder is not None and recorder.replays:
        # A replay reuses this array, so it must neither write to it nor hand it out.
        made = apply(elementwise.copy, (made,))
    return made.requires_grad_() if requires_grad else made


def filled(value: Any, shape: Shape, kind: np.dtype, device: Device) -> Tensor:
    where = devices.resolve(device)
    if where is not CPU:
        return apply(half.fill_on, (scalar(value, kind),), (shape, where))
    made = apply(move.fill, (scalar(value, kind),), (shape,))
    made._storage.made_at = here()
    return made


def _infer(data: Any) -> dtypes.dtype | None:
    """The dtype that the numbers, arrays and tensors in nested lists promote to."""
    if isinstance(data, Tensor):
        return data.dtype
    if isinstance(data, np.ndarray | np.generic):
        return dtypes.from_numpy(data.dtype)
    if isinstance(data, int | float):
        return dtypes.of_number(data)
    if data.__class__ is not list:
        if hasattr(data, "__array__"):
            return _infer(numbers_of(data))
        if (
            isinstance(data, str | bytes | Mapping)
            or not hasattr(data, "__getitem__")
            or hasattr(data, "toarray")
            or not hasattr(data, "__len__")
        ):
            message = f"tensor: expected numbers, or lists or arrays of them, got {type(data).__name__}"
            raise error(TypeError, message, _instead_of(data))
    plain = {bool, int, float}.issuperset(map(type, data))
    common = None
    for item in {type(item): item for item in data}.values() if plain else data:
        if (kind := _infer(item)) is not None:
            common = kind if common is None else dtypes.promote_types(common, kind)
    return common


def _instead_of(data: Any) -> str:
    if hasattr(data, "toarray"):
        return "make the sparse matrix dense with .toarray()"
    if data is None or type(data).__name__ == "NAType":
        return "fill the missing values, or write them as float('nan')"
    if isinstance(data, str):
        return "number the names first, and make a tensor of the numbers"
    return "put its numbers in a list" if isinstance(data, Iterable) else ""


def _unwrap(data: Any) -> Any:
    if isinstance(data, Tensor):
        return data._values()
    if isinstance(data, list | tuple) and not {bool, int, float}.issuperset(map(type, data)):
        return [_unwrap(item) for item in data]
    return data


def tensor(
    data: Any,
    *,
    dtype: DType = None,
    device: Device = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """A new tensor holding a copy of `data`: a number, nested lists, an array or a tensor."""
    if not isinstance(data, Tensor) and hasattr(data, "__cuda_array_interface__"):
        data = from_gpu_array(data)
    if isinstance(data, Tensor):
        copy = apply(elementwise.cast, (data.detach(),), (kind_of(dtype, data.dtype),))
        return (copy if device is None else copy.to(device)).requires_grad_(requires_grad)
    if isinstance(data, np.ndarray):
        if data.dtype.kind in "OUSMm":
            data = numbers_of(data, None if dtype is None else kind_of(dtype))
    elif hasattr(data, "__array__") and not isinstance(data, np.generic):
        data = numbers_of(data, None if dtype is None else kind_of(dtype))
    convertible = (
        dtype is not None
        and isinstance(data, np.ndarray)
        and (data.dtype.kind in "biuf" or data.dtype.name == "bfloat16")
    )
    kind = kind_of(dtype, None if convertible else _infer(data))
    data = _unwrap(data)
    try:
        array = local.context.quietly(np.array, data, kind, order="C")
    except ValueError:
        raise error(
            ValueError, "tensor: the nested lists differ in length or depth", "pad them to one length"
        ) from None
    except OverflowError as overflow:
        raise error(
            RuntimeError, f"tensor: a value cannot be converted without overflow: {overflow}"
        ) from None
    made = adopt(array, requires_grad, device)
    return note("made", pinned(made) if pin_memory else made)


def from_numpy(ndarray: np.ndarray, /) -> Tensor:
    """A tensor that shares the array's memory."""
    if not isinstance(ndarray, np.ndarray):
        raise error(
            TypeError,
            f"from_numpy: expected np.ndarray, got {type(ndarray).__name__}",
            _instead_of(ndarray) if hasattr(ndarray, "toarray") else "use nbdl.tensor(...)",
        )
    if ndarray.dtype.kind in "OUSMm":
        numbers_of(ndarray)  # raises, if it can name something that is no number
        message = "from_numpy: cannot share an array of Python objects, which a table of mixed types gives"
        raise error(TypeError, message, "convert it with .astype('float32'), or copy it with nbdl.tensor")
    dtypes.from_numpy(ndarray.dtype)
    size = ndarray.itemsize
    if not ndarray.flags.aligned or any(step < 0 or step % size for step in ndarray.strides):
        raise error(
            ValueError,
            f"from_numpy: cannot share memory with negative or unaligned strides {ndarray.strides}",
            "pass array.copy()",
        )
    # A view of our own, since the caller could change the shape of theirs.
    shared = entered("numpy", wrap(ndarray.view(np.ndarray)))
    shared._storage.exports, shared._storage.made_at = [None], here()
    shared._storage.readonly = not ndarray.flags.writeable
    return note("made", shared)


def from_gpu_array(data: Any) -> Tensor:
    """A tensor that shares the memory of a CuPy array, or of anything with the CUDA array interface."""
    devices.resolve("cuda")
    return shared_on_gpu(data if isinstance(data, gpu.ndarray) else gpu.cupy.asarray(data))


def shared_on_gpu(array: Any) -> Tensor:
    dtypes.from_numpy(array.dtype)
    if any(step < 0 or step % array.dtype.itemsize for step in array.strides):
        message = f"cannot share memory with negative or unaligned strides {array.strides}"
        raise error(ValueError, message, "pass array.copy()")
    shared = wrap(array.view(type=gpu.ndarray))
    shared._storage.exports, shared._storage.made_at = [None], here()
    return shared


def as_tensor(data: Any, dtype: DType = None, device: Device = None) -> Tensor:
    """Like `tensor`, but copies a tensor or an array only to change its dtype or its device."""
    if isinstance(data, Tensor):
        return data if dtype is None and device is None else data.to(device, dtype)
    if hasattr(data, "__cuda_array_interface__"):
        return from_gpu_array(data).to(device, dtype)
    same = isinstance(data, np.ndarray) and (dtype is None or dtypes.as_dtype(dtype)._numpy == data.dtype)
    if same and data.dtype.kind != "O" and devices.resolve(device) is CPU:
        return from_numpy(data)
    return tensor(data, dtype=dtype, device=device)


def _from_buffer(name: str, buffer: Any, dtype: dtypes.dtype, count: int = -1, offset: int = 0) -> Tensor:
    try:
        return from_numpy(np.frombuffer(buffer, dtypes.as_dtype(dtype)._numpy, count, offset))
    except ValueError as mismatch:
        raise error(ValueError, f"{name}: cannot read these bytes as {dtype}: {mismatch}") from None


def frombuffer(
    buffer: Any, *, dtype: dtypes.dtype, count: int = -1, offset: int = 0, requires_grad: bool = False
) -> Tensor:
    """A 1-d tensor that shares the memory of a `bytes`, a `bytearray` or the like."""
    return _from_buffer("frombuffer", buffer, dtype, count, offset).requires_grad_(requires_grad)


def asarray(
    obj: Any,
    *,
    dtype: DType = None,
    device: Device = None,
    copy: bool | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    """Like `as_tensor`, and also reads buffers. `copy=True` always copies, and `copy=False` never does."""
    if isinstance(obj, bytes | bytearray | memoryview):
        obj = _from_buffer("asarray", obj, dtype or dtypes.default.floating)
    made = as_tensor(obj, dtype, device)
    shares = made is obj or (not isinstance(obj, Tensor) and bool(made._storage.exports))
    if copy is False and not shares:
        raise error(ValueError, f"asarray: this {type(obj).__name__} has to be copied, but copy is False")
    made = made.clone() if copy and shares else made
    if requires_grad is None or requires_grad == made.requires_grad:
        return made
    return made.requires_grad_() if requires_grad else made.detach()


def check_fits(name: str, value: Any, dtype: np.dtype) -> None:
    """Refuse a number that an integer dtype cannot hold. As in PyTorch, -1 may stand for uint8's 255."""
    if dtype.kind in "iu" and not isinstance(value, Tensor):
        half = 2 ** (8 * dtype.itemsize - 1)
        if not -half <= value < (half if dtype.kind == "i" else 2 * half):
            raise error(RuntimeError, f"{name}: {value} cannot be converted to {dtype} without overflow")


@factory
def full(
    size: Sequence[int],
    fill_value: Any,
    *,
    dtype: DType = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    value = fill_value.item() if isinstance(fill_value, Tensor | np.generic) else fill_value
    if not isinstance(value, int | float):
        raise error(TypeError, f"full: expected a number to fill with, got {type(value).__name__}")
    kind = kind_of(dtype, dtypes.of_number(value))
    check_fits("full", value, kind)
    made = filled(value, new_shape((size,)), kind, device)
    return made.requires_grad_() if requires_grad else made


def sized(name: str, make: Callable[..., Tensor], doc: str) -> Callable[..., Tensor]:
    """The function `name(2, 3)`, from one that takes a shape and keywords."""

    def function(*dims: Any, size: Sequence[int] | None = None, **options: Any) -> Tensor:
        if bool(dims) == (size is not None):
            raise error(TypeError, f"{name}: give the size once, as in {name}(2, 3)")
        shape = new_shape(dims or (size,))
        return made_with(make, name, (shape,), options) if options else make(shape)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def _filled(name: str, value: float, doc: str) -> Callable[..., Tensor]:
    def make(
        shape: Shape, *, dtype: DType = None, device: Device = None, requires_grad: bool = False
    ) -> Tensor:
        made = filled(value, shape, kind_of(dtype), device)
        return made.requires_grad_() if requires_grad else made

    return sized(name, named(name, make), doc)


zeros = _filled("zeros", 0.0, "A tensor of zeros. Takes `dtype`, `device` and `requires_grad`.")
ones = _filled("ones", 1.0, "A tensor of ones. Takes `dtype`, `device` and `requires_grad`.")


def empty(*dims: Any, memory_format: formats.memory_format | None = None, **options: Any) -> Tensor:
    """A tensor to be filled. It holds zeros, so that compiled equals eager."""
    made = zeros(*dims, **options)
    formats.check_format("empty", memory_format, made.ndim)
    return made


def like(make: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The function `make_like(input, ...)`."""
    name = f"{make.__name__}_like"

    def function(
        input: Tensor, *args: Any, dtype: DType = None, memory_format: Any = None, **options: Any
    ) -> Tensor:
        shape = expect_tensor(name, input)._data.shape
        formats.check_format(name, memory_format, len(shape))
        if options.get("device") is None:
            options["device"] = input.device
        return make(shape, *args, dtype=dtype or input.dtype, **options)

    function.__doc__ = f"`{make.__name__}` with the shape of `input` and, unless given, its dtype and device."
    return named(name, function)


zeros_like, ones_like, empty_like, full_like = map(like, (zeros, ones, empty, full))


def _add_new_method(make: Callable[..., Tensor]) -> None:
    def new(self: Tensor, *args: Any, dtype: DType = None, layout: Any = None, **options: Any) -> Tensor:
        formats.check_layout(new.__name__, layout)
        if options.get("device") is None:
            options["device"] = self.device
        return make(*args, dtype=dtype or self.dtype, **options)

    new.__doc__ = f"`nbdl.{make.__name__}`, with this tensor's dtype and device unless given."
    method(named(f"new_{make.__name__}", new))


for _make in (zeros, ones, empty, full, tensor):
    _add_new_method(_make)


@factory
def scalar_tensor(
    s: Any, *, dtype: DType = None, device: Device = None, requires_grad: bool = False
) -> Tensor:
    return full((), s, dtype=dtype or dtypes.default.floating, device=device, requires_grad=requires_grad)


@factory
def arange(
    start: Any = 0,
    end: Any = None,
    step: Any = 1,
    *,
    dtype: DType = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """`start`, `start + step`, ... up to but without `end`. With one argument, that is `end`."""
    bounds = [0, start, step] if end is None else [start, end, step]
    start, end, step = (v.item() if isinstance(v, Tensor | np.generic) else v for v in bounds)
    if step == 0 or not math.isfinite(end - start) or (end - start) * step < 0:
        raise error(RuntimeError, f"arange: steps of {step} do not lead from {start} to {end}")
    whole = all(isinstance(value, int) for value in (start, end, step))
    count = len(range(start, end, step)) if whole else math.ceil((end - start) / step)
    values = np.arange(count, dtype=np.int64 if whole else np.float64) * step + start
    return adopt(values.astype(kind_of(dtype, dtypes.int64 if whole else None)), requires_grad, device)


@factory
def linspace(
    start: float,
    end: float,
    steps: int,
    *,
    dtype: DType = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    (count,) = new_shape((steps,))
    return adopt(np.linspace(float(start), float(end), count).astype(kind_of(dtype)), requires_grad, device)


@factory
def logspace(
    start: float,
    end: float,
    steps: int,
    base: float = 10.0,
    *,
    dtype: DType = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    powers = np.linspace(float(start), float(end), new_shape((steps,))[0])
    kind = kind_of(dtype)
    return adopt(local.context.quietly(lambda: (float(base) ** powers).astype(kind)), requires_grad, device)


@factory
def eye(
    n: int, m: int | None = None, *, dtype: DType = None, device: Device = None, requires_grad: bool = False
) -> Tensor:
    rows, columns = new_shape((n, n if m is None else m))
    return adopt(np.eye(rows, columns, dtype=kind_of(dtype)), requires_grad, device)
