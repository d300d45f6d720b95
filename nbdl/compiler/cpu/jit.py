"""The processor that code is made for, and turning IR into callable addresses.

No optimisation pass runs: the generators already write the vectors, loops and phis that they want, and
instruction selection alone takes a tenth of the time.
"""

from __future__ import annotations

import ctypes
import functools
import hashlib
import os
import re
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from nbdl.base.interrupts import uninterrupted
from nbdl.base.room import expect_memory
from nbdl.compiler.cpu import cache, parts
from nbdl.compiler.threads import setting, together

_LEVEL = 1
_SKIPPED_PASSES = {"-disable-lsr": ("true", "false"), "-enable-misched": ("false", "true")}
"""Each switch with our setting and LLVM's own."""
_LLVM_BYTES, _LLVM_BYTES_PER_CHARACTER = 32 << 20, 100
"""More than a module and its thread take. LLVM ends the process when it runs out."""


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    slows_down: bool = False
    """Whether its widest vectors lower the clock for a while, which slows the Python that follows."""

    def lanes(self, dtype: np.dtype) -> int:
        return self.vector_bytes // max(dtype.itemsize, 4)

    def for_light_work(self) -> Target:
        return (
            replace(self, vector_bytes=self.vector_bytes // 2, slows_down=False) if self.slows_down else self
        )

    def machine(self) -> Any:
        return llvm.Target.from_triple(self.triple).create_target_machine(
            self.cpu, self.features, opt=_LEVEL, jit=True
        )


def describe(triple: str, cpu: str, features: str) -> Target:
    present = features.split(",")
    if "+avx512f" in present:
        return Target(triple, cpu, features, 64, 32, slows_down=not cpu.startswith("znver"))
    if "+avx2" in present:
        return Target(triple, cpu, features, 32, 16)
    # LLVM lowers 16-byte vectors to SSE, to NEON, or to scalars where there is neither.
    return Target(triple, cpu, features, 16, 16 if triple.startswith("x86") else 32)


@functools.cache
def host() -> Target:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:
        features = ""
    return describe(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


class Source(NamedTuple):
    """A function whose name is left as `@self`, and the declarations and helpers that it needs."""

    text: str
    support: tuple[str, ...]

    def cold(self) -> Source:
        """The same function, compiled sooner to slower code."""
        return self._replace(text=self.text.replace("#0", "#1", 1))

    @property
    def name(self) -> str:
        return "nbdl_" + hashlib.blake2b(self.text.encode(), digest_size=10).hexdigest()


class Code:
    """A compiled function. Its machine code is freed with the last `Code` of its batch."""

    def __init__(self, address: int, engine: Any) -> None:
        self.address, self.engine = address, engine


@functools.cache
def python_function(name: str) -> str:
    """A function of CPython's stable interface, or of the C library that it uses, as an operand.

    Its address differs from process to process, so it is filled in only when the code is loaded.
    """
    llvm.add_symbol(f"nbdl.host.{name}", ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value)
    return f"@nbdl.host.{name}"


def module_text(sources: Sequence[Source], target: Target) -> str:
    support = dict.fromkeys(each for source in sources for each in source.support)
    functions = [source.text.replace("@self", "@" + source.name, 1) for source in sources]
    attributes = f'attributes #0 = {{ nounwind "min-legal-vector-width"="{8 * target.vector_bytes}" }}'
    cold = "attributes #1 = { nounwind noinline optnone }"
    text = "\n".join([f'target triple = "{target.triple}"', *support, *functions, attributes, cold])
    borrowed = dict.fromkeys(re.findall(r"@nbdl\.host\.\w+", text))
    return "\n".join([text, *(f"declare void {name}()" for name in borrowed)])


@contextmanager
def _quick_passes() -> Iterator[None]:
    """Leave out two passes that take half of the time, and gain nothing on loops like ours.

    LLVM's switches hold for the whole process, where Numba may be using it too, so they are put back.
    """
    try:
        for switch, (ours, _) in _SKIPPED_PASSES.items():
            llvm.set_option("", f"{switch}={ours}")
        yield
    finally:
        for switch, (_, usual) in _SKIPPED_PASSES.items():
            llvm.set_option("", f"{switch}={usual}")


_machines: defaultdict[Target, list[Any]] = defaultdict(list)
"""Those that no thread is using. A machine builds large tables the first time that it generates code."""


def _emit(text: str, target: Target) -> bytes:
    try:
        machine = _machines[target].pop()
    except IndexError:
        machine = target.machine()
    # A context keeps every constant that it has ever seen, so each module gets its own.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        code = parts.emit_object(machine, module)
    _machines[target].append(machine)
    return code


def _load(objects: Sequence[bytes], target: Target) -> Any:
    """An engine that only links. It has to own a module and a machine, which both stay empty."""
    module = llvm.parse_assembly("")
    engine = llvm.create_mcjit_compiler(module, target.machine())
    engine.remove_module(module)
    module.close()
    for code in objects:
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine


def _engine(sources: Sequence[Source], target: Target) -> Any:
    versions = llvmlite.__version__, llvm.llvm_version_info
    settings = repr((versions, _LEVEL, _SKIPPED_PASSES, target))
    keys = {
        text: cache.key_of(settings, text)
        for text in parts.split(module_text(sources, target), setting.count)
    }
    expect_memory(sum(_LLVM_BYTES + _LLVM_BYTES_PER_CHARACTER * len(text) for text in keys), "compiling")
    objects = {text: code for text, key in keys.items() if (code := cache.load(key)) is not None}
    if missing := [text for text in keys if text not in objects]:
        with _quick_passes():
            made = together(lambda text: _emit(text, target), missing)
        for text, code in zip(missing, made, strict=True):
            cache.store(keys[text], objects.setdefault(text, code))
    return _load(list(objects.values()), target)


_lock = threading.Lock()
_compiled: weakref.WeakValueDictionary[tuple[Target, str], Code] = weakref.WeakValueDictionary()
_recent: deque[list[Code]] = deque(maxlen=32)
"""Keeps the last programs' code alive, so that running a cell again compiles nothing."""
if hasattr(os, "register_at_fork"):  # a child must not inherit LLVM in the middle of another thread's work
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@uninterrupted
def build(sources: Sequence[Source], target: Target) -> list[Code]:
    """Compile the functions, or load them from the disk cache. Those with equal text share their code."""
    with _lock:
        found = {source.text: _compiled.get((target, source.text)) for source in sources}
        new = list({source.text: source for source in sources if found[source.text] is None}.values())
        if new:
            engine = _engine(new, target)
            for source in new:
                code = Code(engine.get_function_address(source.name), engine)
                found[source.text] = _compiled[target, source.text] = code
        _recent.append([each for source in sources if (each := found[source.text]) is not None])
        return _recent[-1]
