"""Tensors as the arrays that go between ranks.

No collective call is an op. Whatever has been recorded runs first, and the call then works on the tensors'
memory. So it is on no tape, and nothing that runs a tape again can make it a second time.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from nbdl.base.context import local
from nbdl.base.sites import here
from nbdl.core.inplace import check_writable, mark_written
from nbdl.core.tensors import Tensor, expect_tensor


def settle() -> None:
    """Run what has been recorded."""
    if (recorder := local.context.recorder) is not None:
        recorder.before_exchange()


def described(name: str, tensor: Any) -> str:
    return f"{expect_tensor(name, tensor)._data.dtype.name} {tensor._data.shape}"


def read(tensor: Tensor) -> np.ndarray:
    """Its values, contiguous. Do not write to them."""
    settle()
    return np.asarray(tensor._data.read(), order="C")


@contextmanager
def writing(tensors: Sequence[Tensor]) -> Iterator[list[np.ndarray]]:
    """Contiguous arrays of the tensors' values, which are theirs when the block ends."""
    for tensor in tensors:
        check_writable(tensor)
    arrays = list(map(read, tensors))
    yield arrays
    for tensor, array in zip(tensors, arrays, strict=True):
        if array is not tensor._data.array:
            tensor._data.array[...] = array
    mark_written([tensor._storage for tensor in tensors], here())
