"""Random tensors, with the numbers that PyTorch's CPU generator gives for the same seed."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbdl.base import devices, dtypes, formats
from nbdl.base.errors import error
from nbdl.core import rejection
from nbdl.core.choosing import bernoulli, multinomial, require
from nbdl.core.creation import Device, DType, new_shape
from nbdl.core.deferred import drawn
from nbdl.core.draws import Numbers, deliver, draw, kind_and_device, memory_order, refill, working
from nbdl.core.generator import Generator, default_for
from nbdl.core.inplace import assign
from nbdl.core.promotion import expect_kind, expect_same_dtype
from nbdl.core.shapes import broadcast_tensors
from nbdl.core.tensors import Tensor, expect_tensor, method, wrap
from nbdl.ops.spec import FLOAT64, broadcast

__all__ = [
    "bernoulli",
    "binomial",
    "multinomial",
    "normal",
    "poisson",
    "rand",
    "rand_like",
    "randint",
    "randint_like",
    "randn",
    "randn_like",
    "randperm",
]


def _uniforms(kind: np.dtype, low: float = 0, high: float = 1) -> Numbers:
    wide = working(kind)
    start, span = float(wide.type(low)), float(wide.type(high) - wide.type(low))

    def numbers(stream: Generator, count: int) -> np.ndarray:
        values = stream._uniform(count, wide)
        if (start, span) != (0, 1):
            values = (values.astype(FLOAT64) * span + start).astype(wide)
        if wide != kind:  # rounding to 16 bits often reaches `high`, which is not in the range
            reached = values.astype(kind).astype(wide) == wide.type(kind.type(high))
            values = np.where(reached, wide.type(low), values).astype(kind)
        return values

    return numbers


def _normals(kind: np.dtype, in_turn: bool = False) -> Numbers:
    if in_turn:
        return lambda stream, count: stream._normals_in_turn(count)
    return lambda stream, count: stream._normal(count, kind)


def _floating(name: str, kind: np.dtype) -> np.dtype:
    if dtypes.kind(kind) != "f":
        raise error(
            NotImplementedError, f"{name}: expected a floating-point dtype, got {kind}", "use randint"
        )
    return kind


def _makers(
    name: str, numbers: Callable[[np.dtype, Tensor | None], Numbers], doc: str
) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    def sized(
        *dims: Any,
        size: Sequence[int] | None = None,
        generator: Generator | None = None,
        out: Tensor | None = None,
        dtype: DType = None,
        layout: Any = None,
        device: Device = None,
        requires_grad: bool = False,
        pin_memory: bool = False,
    ) -> Tensor:
        if bool(dims) == (size is not None):
            raise error(TypeError, f"{name}: give the size once, as in {name}(2, 3)")
        kind, where = kind_and_device(name, None, out, dtype, layout, device)
        made = draw(new_shape(dims or (size,)), _floating(name, kind), where, generator, numbers(kind, None))
        return deliver(made, out, requires_grad, pin_memory)

    def like(
        input: Tensor,
        *,
        generator: Generator | None = None,
        dtype: DType = None,
        layout: Any = None,
        device: Device = None,
        requires_grad: bool = False,
        pin_memory: bool = False,
        memory_format: Any = None,
    ) -> Tensor:
        title = like.__name__
        model = _model(title, input, memory_format)
        kind, where = kind_and_device(title, None, input, dtype, layout, device)
        made = draw(input._data.shape, _floating(title, kind), where, generator, numbers(kind, model), model)
        return deliver(made, None, requires_grad, pin_memory)

    sized.__name__ = sized.__qualname__ = name
    like.__name__ = like.__qualname__ = f"{name}_like"
    sized.__doc__, like.__doc__ = doc, f"`{name}` with the shape of `input` and, unless given, its dtype."
    return sized, like


def _model(name: str, input: Tensor, memory_format: Any) -> Tensor | None:
    """The tensor whose layout says which element gets which number."""
    formats.check_format(name, memory_format, expect_tensor(name, input).ndim)
    return input if memory_format in (None, formats.preserve_format) else None


rand, rand_like = _makers("rand", lambda kind, _: _uniforms(kind), "Uniform random numbers in [0, 1).")
randn, randn_like = _makers(
    "randn", lambda kind, model: _normals(kind, bool(memory_order(model))), "Standard normal random numbers."
)


def _integers(name: str, kind: np.dtype, low: int, high: int) -> Numbers:
    limits = np.iinfo(kind if kind.kind in "iu" else np.int64)
    least, most = (0, 1) if kind.kind == "b" else (limits.min, limits.max)
    if not least <= low < high <= most + 1:
        raise error(RuntimeError, f"{name}: there is no range of {kind} from {low} up to {high}")
    return lambda stream, count: stream._integers(count, low, high)


def randint(
    low: Any = 0,
    high: Any = None,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    out: Tensor | None = None,
    dtype: DType = None,
    layout: Any = None,
    device: Device = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """Integers from `low` up to but without `high`: `randint(high, size)` or `randint(low, high, size)`."""
    if size is None:
        low, high, size = 0, low, high
    elif high is None:
        low, high = 0, low
    if not isinstance(size, tuple | list):
        raise error(TypeError, f"randint: expected a size such as (3,), got {size!r}")
    kind, where = kind_and_device("randint", dtypes.int64, out, dtype, layout, device)
    made = draw(new_shape((size,)), kind, where, generator, _integers("randint", kind, int(low), int(high)))
    return deliver(made, out, requires_grad, pin_memory)


def randint_like(
    input: Tensor,
    low: Any = 0,
    high: Any = None,
    *,
    generator: Generator | None = None,
    dtype: DType = None,
    layout: Any = None,
    device: Device = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
    memory_format: Any = None,
) -> Tensor:
    """`randint_like(input, high)` or `randint_like(input, low, high)`, by default in the dtype of `input`."""
    name = "randint_like"
    model = _model(name, input, memory_format)
    low, high = (0, low) if high is None else (low, high)
    kind, where = kind_and_device(name, None, input, dtype, layout, device)
    made = draw(input._data.shape, kind, where, generator, _integers(name, kind, int(low), int(high)), model)
    return deliver(made, None, requires_grad, pin_memory)


def randperm(
    n: int,
    *,
    generator: Generator | None = None,
    out: Tensor | None = None,
    dtype: DType = None,
    layout: Any = None,
    device: Device = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """The integers below `n` in a random order."""
    kind, where = kind_and_device("randperm", dtypes.int64, out, dtype, layout, device)
    shape = new_shape((n,))
    _integers("randperm", kind, 0, max(shape[0], 1))
    made = draw(shape, kind, where, generator, lambda stream, count: stream._permutation(count))
    return deliver(made, out, requires_grad, pin_memory)


def normal(
    mean: Tensor | float,
    std: Tensor | float = 1.0,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    out: Tensor | None = None,
    dtype: DType = None,
    layout: Any = None,
    device: Device = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """Normal numbers: one for each element of `mean` and `std`, or of `size` if both are numbers.

    The gradient is zero. For one that is not, write `mean + std * randn_like(std)`.
    """
    given = [each for each in (mean, std) if isinstance(each, Tensor)]
    if (size is None and not given) or (size is not None and any(each.ndim for each in given)):
        raise error(TypeError, "normal: expected tensors for mean or std, or else two numbers and a size")
    if size is None:
        if dtype or layout or device or requires_grad or pin_memory:
            raise error(TypeError, "normal: without a size, it takes only `generator` and `out`")
        kind = expect_kind("normal", given[0], "f")._data.dtype
        where = next((each.device for each in given if each.is_cuda), devices.CPU)
        size = broadcast("normal", *(each._data.shape for each in given))
    else:
        kind, where = kind_and_device("normal", None, out, dtype, layout, device)
        _floating("normal", kind)
        given = []
    made = _scaled(draw(new_shape((size,)), working(kind), where, generator, _normals(kind)), mean, std)
    made = made.detach().to(dtypes.from_numpy(kind))
    for each in given:
        if each.requires_grad:
            made = made + each.sign().to(made.dtype) * 0  # part of the graph, as in PyTorch
    return deliver(made, out, requires_grad, pin_memory)


def _scaled(standard: Tensor, mean: Any, std: Any) -> Tensor:
    if isinstance(std, Tensor):
        require(std, std >= 0, RuntimeError, "normal: expected std >= 0, got {}")
    else:
        _expect("normal", std >= 0, "std >= 0", std)
    return standard * std + mean


def poisson(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Counts whose means are `input`. How many numbers that takes depends on its values, so it reads them."""
    require(input, expect_kind("poisson", input, "f") >= 0, RuntimeError, "poisson: got a rate of {}")
    return rejection.each(rejection.poisson, generator, input)


def binomial(count: Tensor, prob: Tensor, generator: Generator | None = None) -> Tensor:
    """Successes in `count` trials. Like `poisson` it reads its arguments."""
    expect_same_dtype("binomial", expect_kind("binomial", count, "f"), prob)
    return rejection.each(rejection.binomial, generator, *broadcast_tensors(count, prob))


# ---- filling a tensor


def _expect(name: str, holds: bool, wanted: str, got: Any) -> None:
    if not holds:
        raise error(RuntimeError, f"{name}: expected {wanted}, got {got}")


def _through(target: Tensor, generator: Generator | None, quantile: Callable[[np.ndarray], Any]) -> Tensor:
    return refill(target, generator, lambda stream, count: quantile(stream._uniform(count, FLOAT64)))


def _from(name: str, low: Any, named: dict[str, Any]) -> Any:
    """PyTorch calls the lower bound `from`, which no Python parameter can be called."""
    if unknown := set(named) - {"from"}:
        raise error(TypeError, f"{name}: got an unexpected keyword argument {unknown.pop()!r}")
    return named.get("from", low)


@method
def uniform_(
    self: Tensor, low: float = 0, /, to: float = 1, *, generator: Generator | None = None, **named: float
) -> Tensor:
    """Fill with uniform random numbers in [low, to)."""
    low, to = float(_from("uniform_", low, named)), float(to)
    _expect("uniform_", 0 <= to - low < math.inf, "a finite range that is not empty", f"{low} to {to}")
    return refill(self, generator, _uniforms(expect_kind("uniform_", self, "f")._data.dtype, low, to))


@method
def normal_(self: Tensor, mean: float = 0, std: float = 1, *, generator: Generator | None = None) -> Tensor:
    kind = expect_kind("normal_", self, "f")._data.dtype
    standard = draw(
        self._data.shape,
        working(kind),
        self.device,
        generator,
        _normals(kind, not self.is_contiguous()),
        self,
    )
    return assign(self, _scaled(standard, mean, std).detach().to(self.dtype))


@method
def random_(
    self: Tensor,
    low: int | None = None,
    /,
    to: int | None = None,
    *,
    generator: Generator | None = None,
    **named: int,
) -> Tensor:
    """Fill with integers: `random_(to)`, `random_(low, to)`, or any that are not negative."""
    kind = self._data.dtype
    if low is not None and to is None:
        low, to = 0, low
    if to is None and self.is_floating_point():
        to = round(2 / dtypes.finfo(self.dtype).eps) + 1
    elif to is None:
        to = 2 if kind.kind == "b" else np.iinfo(kind).max + 1
    return refill(
        self, generator, _integers("random_", kind, int(_from("random_", low or 0, named)), int(to))
    )


@method
def exponential_(self: Tensor, lambd: float = 1, *, generator: Generator | None = None) -> Tensor:
    """Fill with waiting times at the rate `lambd`."""
    _expect("exponential_", (rate := float(lambd)) > 0, "lambd > 0", lambd)
    return _through(expect_kind("exponential_", self, "f"), generator, lambda u: np.log1p(-u) / -rate)


@method
def cauchy_(
    self: Tensor, median: float = 0, sigma: float = 1, *, generator: Generator | None = None
) -> Tensor:
    middle, width = float(median), float(sigma)
    _expect("cauchy_", width > 0, "sigma > 0", sigma)
    expect_kind("cauchy_", self, "f")
    return _through(self, generator, lambda u: middle + width * np.tan(math.pi * (u - 0.5)))


@method
def geometric_(self: Tensor, p: float, *, generator: Generator | None = None) -> Tensor:
    """Fill with the number of trials up to and with the first success."""
    _expect("geometric_", 0 < (chance := float(p)) < 1, "p in (0, 1)", p)
    return _through(self, generator, lambda u: np.ceil(np.log(u) / math.log1p(-chance)))


@method
def log_normal_(
    self: Tensor, mean: float = 1, std: float = 2, *, generator: Generator | None = None
) -> Tensor:
    """Fill with numbers whose logarithms are normal, with this `mean` and `std`."""
    middle, width = float(mean), float(std)
    _expect("log_normal_", width > 0, "std > 0", std)
    expect_kind("log_normal_", self, "f")
    return refill(self, generator, lambda stream, n: np.exp(stream._normals_in_turn(n) * width + middle))


def dropout_key(device: devices.device = devices.CPU) -> Tensor:
    """Two int32 words on the CPU, from which a whole mask is hashed on `device`."""
    return wrap(drawn(lambda: default_for(device)._words(2).astype(np.int32)))
