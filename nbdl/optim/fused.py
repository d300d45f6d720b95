"""Built-in optimizers, whose step over a whole group is one routine.

Numbers such as the learning rate reach it in an array, so a schedule compiles nothing. Only the flags, which
choose between formulas, are part of the program.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property, partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from nbdl import core
from nbdl.base.context import local, structure
from nbdl.base.errors import error, unsupported
from nbdl.base.sites import here
from nbdl.core import Tensor
from nbdl.core.dispatch import compute
from nbdl.core.node import Storage, new_storage
from nbdl.core.placing import Apart
from nbdl.core.routines import Repeated
from nbdl.core.tensors import wrap
from nbdl.ops import Kind, Op, half
from nbdl.ops import arrays as on_numpy
from nbdl.ops.memory import filled
from nbdl.ops.spec import FLOAT32, FLOAT64, Shape
from nbdl.optim.optimizer import Group, Optimizer, Params

Settings = tuple[tuple[float, ...], tuple[bool, ...]]
"""A group's numbers and its flags."""

Batch = tuple[list[Tensor], list[Tensor], tuple[bool, ...]]
"""One run of the routine: parameters, the state of each in turn, and flags."""


_PIECE = 1 << 16
"""Elements."""


def _pieces(arrays: Sequence[np.ndarray]) -> Iterator[Sequence[np.ndarray]]:
    """NumPy's temporaries for a whole parameter might not fit, when the ones before it have been written."""
    size = arrays[0].size
    if size <= _PIECE or not all(each.flags.c_contiguous for each in arrays):
        yield arrays
        return
    for start in range(0, size, _PIECE):
        counts = np.asarray if start + _PIECE >= size else np.copy  # only the last piece moves them on
        yield [each.reshape(-1)[start : start + _PIECE] if each.ndim else counts(each) for each in arrays]


def routine(name: str, update: Callable[..., None]) -> Op:
    """The op that calls `update(m, numbers, flags, param, grad, *state)` for each parameter."""

    def unpacked(arrays: Sequence[Any], count: int) -> Iterator[tuple[Any, ...]]:
        """The arrays are all the parameters, then each one's state, then all the gradients."""
        width = len(arrays) // count - 2
        for i in range(count):
            yield arrays[i], arrays[i - count], *arrays[count + i * width : count + (i + 1) * width]

    def body(m: Any, *arguments: Any) -> list[Any]:
        *arrays, packed, count, flags = arguments
        numbers = [m.slice(packed, (i,)) for i in range(packed.shape[0])]
        for each in unpacked(arrays, count):
            for piece in _pieces(each) if m is on_numpy else (each,):
                update(m, numbers, flags, *piece)
        return []

    def check(*arguments: Any) -> None:
        *arrays, _, count, _ = arguments
        for param, *others in unpacked(arrays, count):
            for other in others:
                if other.shape and (other.shape, other.dtype) != (param.shape, param.dtype):
                    raise error(
                        RuntimeError,
                        f"{name}: a parameter of {param.shape}, {param.dtype} has a gradient or state of "
                        f"{other.shape}, {other.dtype}",
                        "make a new optimizer after changing a parameter's shape or dtype",
                    )

    return Op(Kind.ROUTINE, f"{name}(*arrays; count, flags)", rule=check, body=body)


def zeros_for(param: Tensor, storage: Storage) -> Tensor:
    """State made at once even while recording, so that the first step is the same program as the later ones.

    State that is always written together may share one `storage`, so that a step has few writes to note.
    """
    return _state_for(param, 0, param._data.shape, param._data.dtype, storage)


def _state_for(param: Tensor, value: float, shape: Shape, dtype: np.dtype, storage: Storage) -> Tensor:
    storage.made_at = here()
    if param.is_cpu:
        return wrap(filled(value, shape, dtype), storage)
    (array,) = compute(local.context, half.fill_on, [np.array(value, dtype)], (shape, param.device))
    return wrap(array, storage)


def check_range(name: str, value: Any, below: float | None = None) -> None:
    if isinstance(value, str):
        message = f"expected a number as {name}, got the string {value!r}"
        raise error(TypeError, message, "convert it with float(): YAML reads 1e-3 as a string")
    if not value >= 0 or (below is not None and not value < below):
        limit = "at least 0" if below is None else f"at least 0 and below {below}"
        raise error(ValueError, f"Invalid {name}: expected {limit}, got {value}")


@cache
def _picker(
    kept: tuple[str, ...], optional: tuple[tuple[int, str], ...], flags: tuple[bool, ...]
) -> tuple[Callable[[Any], Any], tuple[str, ...]]:
    names = kept + tuple(name for position, name in optional if flags[position])
    return itemgetter(*names), names


def narrowing(m: Any, param: Any) -> Callable[[Any], Any]:
    """Takes a scalar from float64, in which it is worked out: 1 - 0.999 has four right digits in float32."""
    return lambda number: m.cast(number, param.dtype)


def counted(m: Any, step: Any) -> Any:
    """Add one to the count of steps, and give it in float64."""
    m.write(step, m.add(step, 1))
    return m.cast(step, FLOAT64)


def descent(m: Any, param: Any, grad: Any, decay: Any, decays: bool, maximize: bool) -> Any:
    """The gradient to step against, with the L2 penalty's."""
    grad = m.neg(grad) if maximize else grad
    return m.add(grad, m.mul(param, m.cast(decay, param.dtype))) if decays else grad


def average(m: Any, mean: Any, value: Any, kept: Any) -> None:
    m.write(mean, m.add(mean, m.mul(m.sub(value, mean), m.cast(m.sub(1, kept), mean.dtype))))


def average_square(m: Any, mean: Any, value: Any, kept: Any) -> None:
    narrow = narrowing(m, mean)
    m.write(mean, m.add(m.mul(mean, narrow(kept)), m.mul(m.mul(value, narrow(m.sub(1, kept))), value)))


class _Packed(NamedTuple):
    """What is kept of a group from step to step."""

    given: tuple[Any, ...] | None
    numbers: Tensor
    flags: tuple[bool, ...]
    runner: Repeated


class FusedOptimizer(Optimizer):
    _routine: Op
    _given: Callable[[Group], tuple[Any, ...]]
    """Picks all that `_settings` reads of a group."""
    _kept: tuple[str, ...] = ()
    """The names of a parameter's state, in the order in which the routine takes them."""
    _optional: tuple[tuple[int, str], ...] = ()
    """Further state, each with the position of the flag that asks for it."""
    _counts: tuple[str, ...] = ("step",)
    """The state that is one float32 number."""

    def __init__(self, params: Params, defaults: dict[str, Any]) -> None:
        # `foreach`, `fused` and `capturable` only choose among PyTorch's implementations of one result.
        if defaults["differentiable"]:
            raise unsupported(type(self).__name__, "differentiable", True)
        check_range("learning rate", defaults["lr"])
        check_range("weight_decay", defaults.get("weight_decay", 0))
        check_range("epsilon", defaults.get("eps", 0))
        for beta in defaults.get("betas", ()):
            check_range("beta", beta, 1)
        self._packed: dict[int, _Packed] = {}
        super().__init__(params, defaults)

    def _settings(self, group: Group) -> Settings:
        raise NotImplementedError

    def _first(self, group: Group, name: str) -> float:
        """The number that a piece of state starts from."""
        return 0

    def _start(self, group: Group, params: list[Tensor], names: Sequence[str]) -> None:
        storage = new_storage()
        for param in params:
            state = self.state[param]
            for name in names:
                if name not in state:
                    counts = name in self._counts
                    shape, dtype = ((), FLOAT32) if counts else (param._data.shape, param._data.dtype)
                    state[name] = _state_for(param, self._first(group, name), shape, dtype, storage)

    def _batches(self, group: Group, params: list[Tensor], flags: tuple[bool, ...]) -> list[Batch]:
        pick, names = _picker(self._kept, self._optional, flags)
        tensors: list[Tensor] = []
        try:
            for param in params:
                tensors += pick(self.state[param])
            return [(params, tensors, flags)]
        except KeyError:
            self._start(group, params, names)
        return self._batches(group, params, flags)

    def _pack(self, position: int) -> _Packed:
        group, packed = self.param_groups[position], self._packed.get(position)
        given = self._given(group)
        if packed is None or packed.given != given:
            numbers, flags = self._settings(group)
            # A learning rate that is a tensor, or betas in a list, may be changed in place and are read anew.
            fixed = not any(isinstance(each, Tensor | list | np.ndarray) for each in given)
            runner = Repeated(self._routine) if packed is None else packed.runner
            packed = self._packed[position] = _Packed(
                given if fixed else None, wrap(np.array(numbers, np.float64)), flags, runner
            )
        return packed

    def _repack(self, position: int, flags: tuple[bool, ...], states: int) -> np.ndarray | None:
        if len(self.state) < states:  # it has been cleared, so no replay may use the old state again
            structure.edits += 1
            return None
        packed = self._pack(position)
        return packed.numbers._data.array if packed.flags == flags else None

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update every parameter that has a gradient. `closure`, if given, computes the loss first."""
        loss = None
        if closure is not None:
            with core.enable_grad():
                loss = closure()
        known = len(self.state)
        try:
            work = self._work()
        except MemoryError:
            for param in list(self.state)[known:]:
                del self.state[param]
            raise
        for position, runner, members, state, grads, numbers, flags in work:
            try:
                runner.run(members + state, [*grads, numbers], (len(members), flags))
            except Apart:
                self._step_by_device(position, members, state, numbers, flags)
        return loss

    step._follows_settings = True  # type: ignore[attr-defined]

    def _work(self) -> list[tuple[Any, ...]]:
        """The runs of the routine. All state is made before the first, in case there is no room for some."""
        recorder, work = local.context.recorder, []
        for position, group in enumerate(self.param_groups):
            _, numbers, flags, runner = self._pack(position)
            if recorder is not None and recorder.replays:
                recorder.source(
                    numbers._data.array, partial(self._repack, position, flags, len(self.state)), False
                )
                recorder.note_gradients(group["params"])
            params, read = [], []
            for param in group["params"]:
                if param._grad is not None:
                    params.append(param)
                    read.append(param._grad)
            for members, state, chosen in self._batches(group, params, flags) if params else ():
                grads = read if members is params else [param._grad for param in members]
                work.append((position, runner, members, state, grads, numbers, chosen))
        return work

    def _step_by_device(
        self, position: int, params: list[Tensor], state: list[Tensor], numbers: Tensor, flags: Any
    ) -> None:
        """For a group that spans devices. State follows its parameter, if that has since moved."""
        width = len(state) // len(params)
        parts: dict[Any, tuple[list[Any], list[Tensor]]] = {}
        for i, param in enumerate(params):
            members, kept = parts.setdefault(param.device, ([], []))
            members.append(param)
            for tensor in state[i * width : (i + 1) * width]:
                if tensor.device is not param.device:
                    tensor.data = tensor.to(param.device)
                kept.append(tensor)
        for device, (members, kept) in parts.items():
            runner = self._by_device.setdefault((position, device), Repeated(self._routine))
            runner.run(members + kept, [*(each._grad for each in members), numbers], (len(members), flags))

    @cached_property
    def _by_device(self) -> dict[tuple[int, Any], Repeated]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_packed": {}}

    def _fitted(self, param: Tensor, name: str, value: Any) -> Any:
        if name in self._counts:
            return core.tensor(float(value), dtype=core.float32, device=param.device)
        if isinstance(value, Tensor) and value.shape != param.shape:
            raise error(
                ValueError,
                f"the loaded {name} has shape {value._data.shape}, and its parameter {param._data.shape}",
            )
        return super()._fitted(param, name, value)
