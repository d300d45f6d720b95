"""Whether this process can make and run native code for its CPU.

It has to be known beforehand: LLVM ends the process if it cannot generate code for a processor, and so does
a jump into memory that may not be executed.
"""

from __future__ import annotations

import functools
import importlib
import platform
import sys

from nbdl.base.errors import FallbackWarning, warn
from nbdl.compiler.graph import Unavailable

_PROCESSORS = ("x86_64", "aarch64", "arm64")
"""As LLVM's triples name them."""
_OLDEST_LLVM = 20


def _look() -> str | None:
    if platform.python_implementation() != "CPython" or sys.maxsize < 2**32 or sys.byteorder != "little":
        return "it needs a 64-bit, little-endian CPython"
    llvm = importlib.import_module("llvmlite.binding")
    if llvm.llvm_version_info[0] < _OLDEST_LLVM:
        return f"llvmlite has LLVM {llvm.llvm_version_info[0]}; install llvmlite 0.45 or later"
    if (processor := llvm.get_process_triple().partition("-")[0]) not in _PROCESSORS:
        return f"it is made for x86-64 and 64-bit ARM, and this is {processor}"
    try:
        llvm.check_jit_execution()
    except OSError:
        return "the system refuses executable memory, as SELinux or systemd's MemoryDenyWriteExecute can"
    importlib.import_module("nbdl.compiler.cpu.executable")
    importlib.import_module("nbdl.compiler.cpu.jit").host()
    return None


@functools.cache
def problem() -> str | None:
    """Why there is no native code, or None if there is."""
    try:
        return _look()
    except (MemoryError, RecursionError):  # these pass, so they are not remembered
        raise
    except Exception as failure:  # a broken installation can raise anything as it is imported
        return " ".join(str(failure).split()) or type(failure).__name__


def require() -> None:
    if why := problem():
        raise Unavailable(f"native code is not available here ({why})")


_said: list[str] = []


def say(message: str) -> None:
    """Only the first to miss native code tells of it, since the cause is the same for all."""
    if not _said:
        _said.append(message)
        warn(
            f"{message}. Everything on the CPU runs on NumPy's kernels, with no more warnings",
            FallbackWarning,
        )
