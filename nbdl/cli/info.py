"""`nbdl info`: what this installation has to compute with."""

from __future__ import annotations

import importlib
import os
import platform

import numpy as np

from nbdl import __version__, cuda
from nbdl.base import gpu


def _native_code() -> str:
    if why := importlib.import_module("nbdl.compiler.availability").problem():
        return f"not available ({why})"
    binding = importlib.import_module("llvmlite.binding")
    return f"LLVM {'.'.join(map(str, binding.llvm_version_info))}, for {binding.get_host_cpu_name()}"


def _gpus() -> list[tuple[str, str]]:
    if problem := gpu.problem():
        return [("GPU", f"none, because {problem.missing}"), ("To get one", problem.fix)]
    runtime = gpu.cupy.cuda.runtime
    driver, toolkit = map(gpu.version_text, (runtime.driverGetVersion(), runtime.runtimeGetVersion()))
    compiler = "{}.{}".format(*gpu.cupy.cuda.nvrtc.getVersion())
    rows = [("CuPy", gpu.cupy.__version__), ("CUDA", f"driver {driver}, runtime {toolkit}, NVRTC {compiler}")]
    for index in range(gpu.count()):
        found = cuda.get_device_properties(index)
        size = f"{found.total_memory / 2**30:.1f} GiB"
        rows.append((f"cuda:{index}", f"{found.name}, sm_{found.major}{found.minor}, {size}"))
    return rows


def report() -> str:
    rows = [
        ("nbdl", __version__),
        ("Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}"),
        ("NumPy", np.__version__),
        ("CPU", f"{os.cpu_count()} logical cores"),
        ("Native code", _native_code()),
        *_gpus(),
    ]
    return "\n".join(f"{name:<13}{text}" for name, text in rows)
