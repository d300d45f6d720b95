"""Programs of one op, for eager code (see `nbdl.core.native`)."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any

import numpy as np

from nbdl.base import gpu
from nbdl.base.devices import CPU
from nbdl.base.errors import FallbackWarning, warn
from nbdl.compiler import availability
from nbdl.compiler.graph import Unavailable, Uncompiled, Unsupported
from nbdl.compiler.program import Program, Workspace, program_for
from nbdl.compiler.tape import Step
from nbdl.core.values import Layout, value_of
from nbdl.ops import Op, library
from nbdl.ops.spec import Spec
from nbdl.ops.table import specs

MOST_PROGRAMS = 1024


class _Local(threading.local):
    def __init__(self) -> None:
        self.programs: dict[tuple[Any, ...], Program | None] = {}
        self.workspace = Workspace()


_local = _Local()
_unavailable: list[str] = []
_layout = attrgetter("shape", "strides", "dtype")

# glibc gives freed memory back once it has twice the largest block that it ever unmapped, up to this size.
# Without this one, which is never touched, a quarter of a step would go on faulting its activations in anew.
with suppress(MemoryError):
    np.empty((32 << 20) - (64 << 10), np.uint8)


def _give_up(reason: Exception) -> None:
    _unavailable.append(str(reason))
    availability.say(f"eager code runs on NumPy alone: {reason}")


@functools.cache
def _multiplier() -> Callable[..., np.ndarray] | None:
    if sys.platform == "darwin":  # Apple's BLAS has matrix units that our code cannot reach
        return None
    try:
        availability.require()
    except Unavailable as reason:
        _give_up(reason)
        return None
    from nbdl.compiler.cpu.general import multiply

    return multiply


def _product(op: Op, a: np.ndarray, b: np.ndarray, bias: np.ndarray | None = None) -> list[np.ndarray] | None:
    multiply = _multiplier()
    if multiply is None:
        return None
    if op is library.matmul:
        return [multiply(a, b)]
    if bias is not None and (bias.shape != b.shape[:1] or not bias.flags.c_contiguous):
        bias = np.broadcast_to(bias.reshape(-1), b.shape[:1]).copy()
    return [multiply(a.reshape(-1, a.shape[-1]), b.T, bias).reshape(*a.shape[:-1], -1)]


def _compile(op: Op, arrays: Sequence[np.ndarray], attrs: tuple[Any, ...]) -> Program | None:
    given = [value_of(array).layout for array in arrays]
    found = specs.call(op, [layout.spec for layout in given], attrs)
    slots = range(1 if isinstance(found, Spec) else len(found))
    step = Step(op, attrs, [~i for i in range(len(given))], slots)
    device = next((layout.device for layout in given if layout.device is not CPU), CPU)
    try:
        return program_for([step], given, [device] * len(slots), slots, _local.workspace)
    except Unavailable as reason:
        _give_up(reason)
    except Uncompiled as reason:
        warn(f"{op.name} runs on CuPy's own kernels: {reason}", FallbackWarning)
    except Unsupported:
        pass
    return None


def run(
    op: Op, arrays: Sequence[np.ndarray], attrs: tuple[Any, ...], layouts: Sequence[Layout] = ()
) -> list[np.ndarray] | None:
    on_gpu = gpu.cupy is not None and any(array.__class__ is gpu.ndarray for array in arrays)
    if on_gpu:
        layouts = layouts or [value_of(array).layout for array in arrays]
    elif op is library.matmul or op is library.linear:
        return _product(op, *arrays)
    key, programs = (op, attrs, *(layouts or map(_layout, arrays))), _local.programs
    program = programs.pop(key, False)
    if program is False:
        if _unavailable and not on_gpu:
            return None
        if len(programs) >= MOST_PROGRAMS:
            del programs[next(iter(programs))]
        program = _compile(op, arrays, attrs)
    programs[key] = program  # type: ignore[assignment]
    return program.run_once(arrays) if program else None  # type: ignore[union-attr]
