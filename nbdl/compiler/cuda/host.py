"""The steps of a program that CuPy computes: large products, and ops that have only their eager kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nbdl.base import gpu
from nbdl.base.context import local
from nbdl.compiler.cuda.script import HostCall
from nbdl.compiler.graph import Role
from nbdl.core import placing
from nbdl.ops.spec import INT64, Spec


class Stopped(Exception):
    """A check has failed, or an eager kernel raised. The eager run that follows meets it again."""


def view(address: int, spec: Spec, index: int) -> Any:
    """An array over memory that something else keeps alive."""
    cuda, size = gpu.cupy.cuda, spec.dtype.itemsize
    before = -size * sum((n - 1) * step for n, step in zip(spec.shape, spec.strides, strict=True) if step < 0)
    memory = cuda.UnownedMemory(address - before, 2 * before + spec.extent * size, None, index)
    strides = tuple(step * size for step in spec.strides)
    return gpu.cupy.ndarray(spec.shape, spec.dtype, cuda.MemoryPointer(memory, before), strides)


class HostStep:
    def __init__(self, call: HostCall, addresses: list[int], alarm: Sequence[int], index: int) -> None:
        self._views, self._addresses, self._index = call.views, addresses, index
        self._node = call.kernel.members[0]
        # An eager kernel trusts its indices, so it has to wait for their checks.
        self._alarm = alarm if any(ref.spec.dtype == INT64 for ref in self._node.operands[1:]) else None
        self._start, self._end = gpu.cupy.cuda.Event(), gpu.cupy.cuda.Event()
        self._runs = 0

    def __call__(self) -> None:
        node, addresses, index = self._node, self._addresses, self._index
        *operands, out = (
            view(addresses[array] + offset, spec, index) for (array, offset), spec in self._views
        )
        if self._alarm is not None:
            gpu.cupy.cuda.get_current_stream().synchronize()
            if self._alarm[0]:
                raise Stopped
        self._start.record()
        if node.role is Role.MATMUL:
            placing.kernels().products.matmul(*operands, out=out)
        else:
            try:
                (result,) = placing.run(local.context, node.op, operands, node.attrs, index)
            except Exception:
                raise Stopped from None
            placing.kernels().moves.store(out, result)
        self._end.record()
        self._runs += 1

    def seconds(self) -> float:
        """Over all runs, were each like the last."""
        if not self._runs:
            return 0.0
        self._end.synchronize()
        return max(gpu.cupy.cuda.get_elapsed_time(self._start, self._end), 0) * 1e-3 * self._runs
