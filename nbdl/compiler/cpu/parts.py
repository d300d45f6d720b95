"""Cutting a module's text into parts, and compiling them on several threads."""

from __future__ import annotations

import ctypes
import re
from typing import Any

from llvmlite.binding import ffi

LEAST_LINES = 800
"""A part has to repay its own module and thread."""
MOST_PARTS = 4

_FUNCTION = re.compile(r"^define (?:internal )?([^\n]*) #\d \{\n.*?\n\}$", re.MULTILINE | re.DOTALL)


def split(text: str, threads: int) -> list[str]:
    """Modules of about equal work that define each function once, and call each other's by name."""
    count = min(threads, MOST_PARTS, text.count("\n") // LEAST_LINES)
    if count < 2:
        return [text]

    def work(function: str) -> int:
        return (function.count("\n") + 20) * (1 if "#1 {" in function else 3)

    functions = {
        found[0].replace("define internal", "define", 1): found[1] for found in _FUNCTION.finditer(text)
    }
    parts: list[list[str]] = [[] for _ in range(count)]
    loads = [0] * count
    for function in sorted(functions, key=work, reverse=True):
        lightest = loads.index(min(loads))
        parts[lightest].append(function)
        loads[lightest] += work(function)
    common = _FUNCTION.sub("", text)
    return [
        "\n".join(
            [common, *part, *(f"declare {head}" for other, head in functions.items() if other not in part)]
        )
        for part in parts
        if part
    ]


def emit_object(machine: Any, module: Any) -> bytes:
    """As the machine's own method, but without llvmlite's lock, which lets only one thread into LLVM.

    LLVM needs none for threads that each have their own context and machine.
    """
    unlocked = getattr(ffi.lib.LLVMPY_TargetMachineEmitToMemory, "_cfn", None)
    if unlocked is None:
        return machine.emit_object(module)
    with ffi.OutputString() as failure:
        buffer = unlocked(machine, module, 1, failure)
        if not buffer:
            raise RuntimeError(str(failure))
    try:
        return ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
