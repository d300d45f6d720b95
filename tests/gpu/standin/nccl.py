"""`cupy.cuda.nccl`, among the ranks of an MPI job. Like the real one it takes bare addresses."""

import numpy as np

from tests.gpu.standin.machine import machine
from tests.gpu.standin.memory import pointer_at

CONSTANTS = {"NCCL_SUM": 0, "NCCL_PROD": 1, "NCCL_MAX": 2, "NCCL_MIN": 3}
_OPS = [np.add, np.multiply, np.maximum, np.minimum]
_DTYPES = ["int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64"]
CONSTANTS |= {f"NCCL_{name.upper()}": code for code, name in enumerate(_DTYPES)}

__all__ = ["NcclCommunicator", "NcclError", "available", "get_unique_id"]

available = True


class NcclError(RuntimeError):
    pass


def get_unique_id():
    return np.random.default_rng().bytes(128)


def _at(address, count, datatype):
    dtype = np.dtype(_DTYPES[datatype])
    return pointer_at(address)._as((count,), dtype, None) if count else np.empty(0, dtype)


class NcclCommunicator:
    def __init__(self, ndev, commId, rank):
        from mpi4py import MPI

        self._world, self._device = MPI.COMM_WORLD, machine.current.device
        assert (ndev, rank) == (self._world.size, self._world.rank), "the stand-in serves only all ranks"
        names, gpus = zip(*self._world.allgather((commId, self._device)), strict=True)
        assert len({*names}) == 1, "it would wait for ever"
        if len({*gpus}) < ndev:
            raise NcclError("NCCL_ERROR_INVALID_USAGE: invalid usage")

    def _everyones(self, call, values, stream):
        assert machine.current.device == self._device and isinstance(stream, int)
        machine.counts["collectives"] += 1
        calls, arrays = zip(*self._world.allgather(((call, values.shape, values.dtype), values)), strict=True)
        assert len({*calls}) == 1, "it would hang or mix up data"
        return np.stack(arrays)

    def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
        stacked = self._everyones(("allReduce", op), _at(sendbuf, count, datatype), stream)
        _at(recvbuf, count, datatype)[...] = _OPS[op].reduce(stacked, dtype=stacked.dtype)

    def broadcast(self, sendbuff, recvbuff, count, datatype, root, stream):
        stacked = self._everyones(("broadcast", root), _at(sendbuff, count, datatype), stream)
        _at(recvbuff, count, datatype)[...] = stacked[root]

    def allGather(self, sendbuf, recvbuf, count, datatype, stream):
        stacked = self._everyones("allGather", _at(sendbuf, count, datatype), stream)
        _at(recvbuf, stacked.size, datatype)[...] = stacked.ravel()
