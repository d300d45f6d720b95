"""Tensors sent from one rank to one other."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbdl.base.errors import error
from nbdl.core.inplace import check_writable
from nbdl.core.tensors import Tensor
from nbdl.distributed._channel import Channel, fingerprint, raw
from nbdl.distributed._collectives import Work
from nbdl.distributed._groups import ProcessGroup, member_of, place_in
from nbdl.distributed._memory import described, read, writing

_unfinished: list[_Message] = []
"""MPI uses their memory, whether or not anybody waits for them."""


class _Message(Work):
    def __init__(self, name: str, tensor: Tensor, group: ProcessGroup, peer: int | None, tag: int) -> None:
        self._what = f"{name}({described(name, tensor)})"
        channel = group._channel
        if not isinstance(channel, Channel) or peer == channel.rank:
            raise error(ValueError, f"{name}: expected another rank than this one")
        channel.job.check_process()
        self._mpi, self._wait = channel.job.mpi, channel.waiter(self._what, peer)
        self._status = self._mpi.Status()
        self._label = raw(np.array(fingerprint(f"{tensor.numel()} {tensor._data.dtype.name}")))
        self._into = None if name == "send" else tensor
        if self._into is None:
            self._data = np.concatenate([self._label, raw(read(tensor))])
            self._request = channel.comm.Isend(self._data, peer, tag)
        else:
            check_writable(tensor)
            self._data = np.zeros(len(self._label) + tensor.nbytes, np.uint8)
            self._request = channel.comm.Irecv(
                self._data, self._mpi.ANY_SOURCE if peer is None else peer, tag
            )
        _unfinished[:] = [*(each for each in _unfinished if not each.is_completed()), self]
        super().__init__(self._advance)

    def _advance(self, block: bool) -> bool:
        if block:
            self._wait(self._test)
        return self._test()

    def _test(self) -> bool:
        if not self._request:
            return True
        try:
            if not self._request.Test(self._status):
                return False
        except self._mpi.Exception as failure:
            if failure.Get_error_class() != self._mpi.ERR_TRUNCATE:
                raise
            self._data[:] = 0
        if self._into is not None:
            label, values = np.split(self._data, [len(self._label)])
            if label.tobytes() != self._label.tobytes():
                raise error(ValueError, f"{self._what}: the tensor that was sent has another size or dtype")
            with writing(self._into) as array:
                raw(array)[...] = values
        return True


def isend(
    tensor: Tensor, dst: int | None = None, group: Any = None, tag: int = 0, group_dst: int | None = None
) -> Work | None:
    """Start to send a copy of the tensor."""
    if (found := member_of(group)) is None:
        return None
    return _Message("send", tensor, found, place_in(found, dst, group_dst), tag)


def irecv(
    tensor: Tensor, src: int | None = None, group: Any = None, tag: int = 0, group_src: int | None = None
) -> Work | None:
    """Start to receive, from `src` or from any rank. The tensor has its values after `wait()`."""
    if (found := member_of(group)) is None:
        return None
    peer = None if src is None and group_src is None else place_in(found, src, group_src)
    return _Message("recv", tensor, found, peer, tag)


def send(
    tensor: Tensor, dst: int | None = None, group: Any = None, tag: int = 0, group_dst: int | None = None
) -> None:
    if (work := isend(tensor, dst, group, tag, group_dst)) is not None:
        work.wait()


def recv(
    tensor: Tensor, src: int | None = None, group: Any = None, tag: int = 0, group_src: int | None = None
) -> int:
    """Fill the tensor, and return the rank that sent it."""
    work, found = irecv(tensor, src, group, tag, group_src), member_of(group)
    if not isinstance(work, _Message) or found is None:
        return -1
    work.wait()
    return found._members[work._status.source]
