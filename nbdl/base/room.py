"""Running out of memory, or of disk."""

from __future__ import annotations

import errno

import numpy as np

from nbdl.base.errors import error
from nbdl.base.wording import size_text

MAKE_ROOM = "make room on its disk, or choose another place"
_FULL = errno.ENOSPC, errno.EFBIG, getattr(errno, "EDQUOT", errno.ENOSPC)


def out_of_memory(size: int, purpose: str) -> MemoryError:
    message = f"out of memory: unable to allocate {size_text(size)} for {purpose}"
    return error(
        MemoryError, message, "use a smaller batch or model, or delete tensors that you are done with"
    )


def expect_memory(size: int, purpose: str) -> None:
    """Raise now, for work that would fail halfway or, in Rust or C++, end the process. No page is touched."""
    try:
        np.empty(size, np.uint8)
    except MemoryError:
        raise out_of_memory(size, purpose) from None


def is_full_disk(failure: BaseException) -> bool:
    """A quota and a limit on a file's size count too."""
    return isinstance(failure, OSError) and failure.errno in _FULL
