"""Compiling kernels with NVRTC, through CuPy, which also keeps the results on disk."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from nbdl.base import gpu
from nbdl.compiler.cuda.launches import OPTIONS, Source, module
from nbdl.compiler.graph import Uncompiled
from nbdl.compiler.threads import setting, together

MOST_MODULES = 8
MODULE_SIZE = 30_000
"""Characters of source that are worth a thread of their own."""

_loaded: dict[tuple[int, str], Any] = {}
"""By GPU and name. A name is a hash of the source, so programs share the kernels that they have in common."""


def _size(source: Source) -> int:
    return len(source.text) + sum(len(text) for _, text in source.parts)


def load(sources: Iterable[Source], index: int) -> dict[str, Any]:
    """Each one's `cupy.RawKernel`, by name."""
    named = {source.name: source for source in sources}
    missing = sorted((each for each in named.values() if (index, each.name) not in _loaded), key=_size)
    count = max(1, min(setting.count, MOST_MODULES, sum(map(_size, missing)) // MODULE_SIZE))
    modules = {module(missing[i::count]): missing[i::count] for i in range(min(count, len(missing)))}

    def build(text: str) -> dict[tuple[int, str], Any]:
        with gpu.on(index):  # a new thread starts on the first GPU
            compiled = gpu.cupy.RawModule(code=text, options=OPTIONS)
            return {(index, source.name): compiled.get_function(source.name) for source in modules[text]}

    try:
        for kernels in together(build, list(modules)):
            _loaded.update(kernels)
    except gpu.cupy.cuda.compiler.CompileException as failure:
        raise Uncompiled(f"NVRTC did not compile its kernels: {failure}") from None
    return {name: _loaded[index, name] for name in named}
