"""Sums, broadcasts and gathers between GPUs. They go on the current stream, so the CPU does not wait."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbdl.base import gpu
from nbdl.base.errors import error
from nbdl.distributed._channel import Alone
from nbdl.distributed._job import DistError

_CARRIED_AS = {"bool": "uint8", "int16": "int32", "float16": "float32", "bfloat16": "float32"}
"""NCCL lacks the first two, and the others are added in float32 as on the CPU."""


def library() -> Any:
    """CuPy's binding, or None without a GPU or without NCCL."""
    if gpu.problem():
        return None
    nccl = importlib.import_module("cupy.cuda.nccl")
    return nccl if nccl.available else None


class Nccl:
    """What a channel does with arrays, for dense ones on one GPU of each rank."""

    def __init__(self, channel: Alone, index: int) -> None:
        self._nccl, self._index, self._size = library(), index, channel.size
        channel.agree("the start of NCCL")
        name = channel.swap(self._nccl.get_unique_id() if channel.rank == 0 else None, senders=0)[0]
        try:
            with gpu.on(index):
                self._comm = self._nccl.NcclCommunicator(channel.size, name, channel.rank)
        except self._nccl.NcclError as failure:
            fix = "give each rank a GPU of its own, as in cuda.set_device(int(os.environ['LOCAL_RANK']))"
            raise error(DistError, f"NCCL does not start on cuda:{index}: {failure}", fix) from None

    def reduce(self, arrays: Sequence[Any], op: str) -> None:
        nccl = self._nccl
        with gpu.on(self._index):
            for array in arrays:
                name = array.dtype.name
                wide = array.astype(np.dtype(_CARRIED_AS[name])) if name in _CARRIED_AS else array
                kind = getattr(nccl, f"NCCL_{wide.dtype.name.upper()}")
                how = getattr(nccl, "NCCL_MAX" if (name, op) == ("bool", "SUM") else f"NCCL_{op}")
                self._comm.allReduce(wide.data.ptr, wide.data.ptr, wide.size, kind, how, _stream())
                if wide is not array:
                    array[...] = wide

    def broadcast(self, arrays: Sequence[Any], root: int) -> None:
        with gpu.on(self._index):
            for array in arrays:
                at = array.data.ptr
                self._comm.broadcast(at, at, array.nbytes, self._nccl.NCCL_UINT8, root, _stream())

    def gather(self, array: Any) -> Any:
        with gpu.on(self._index):
            found = gpu.cupy.empty((self._size, *array.shape), array.dtype)
            self._comm.allGather(
                array.data.ptr, found.data.ptr, array.nbytes, self._nccl.NCCL_UINT8, _stream()
            )
        return found


def _stream() -> int:
    return gpu.cupy.cuda.get_current_stream().ptr
