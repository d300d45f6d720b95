"""A strict stand-in for CuPy, which keeps its "GPU" memory on the host and computes with NumPy.

It has only what nbdl uses, and refuses or spoils what the real one would: it converts nothing to NumPy
implicitly, takes no NumPy array as an operand, works only on the current GPU, wraps positions that are out of
bounds, and hands out memory full of junk.
"""

import contextlib
import sys
from types import ModuleType

from nbdl.base import devices, gpu
from nbdl.base.context import local
from nbdl.core.generator import gpu_generators
from tests.gpu.standin import arrays, cublas, cuda, functions, linalg, nccl, raw, ufuncs
from tests.gpu.standin.machine import machine

__all__ = ["MODULES", "cupy", "installed", "machine"]

MODULES = {}


def _module(name, *sources, **members):
    module = MODULES[name] = ModuleType(name)
    for source in sources:
        vars(module).update({each: getattr(source, each) for each in source.__all__})
    vars(module).update(members)
    parent, _, last = name.rpartition(".")
    if parent:
        setattr(MODULES[parent], last, module)
    return module


cupy = _module("cupy", functions, raw, ndarray=arrays.ndarray, __version__="14.2.0", **ufuncs.UFUNCS)
_module("cupy.linalg", linalg)
_module("cupy.cuda", cuda)
_module("cupy.cuda.cublas", cublas)
_module("cupy.cuda.nccl", nccl, **nccl.CONSTANTS)
for _name, _members in cuda.SUBMODULES.items():
    _module(f"cupy.cuda.{_name}", **_members)
_module("cupyx", errstate=linalg.errstate)
_module("cupyx.scipy")
_module("cupyx.scipy.linalg", solve_triangular=linalg.solve_triangular)
_module("cupyx.scipy.special", **ufuncs.SPECIAL)
arrays.namespace = cupy


@contextlib.contextmanager
def installed(gpus=2):
    """Inside, `import cupy` gives the stand-in, and nbdl finds so many GPUs. Yields the `machine`."""
    modules = {name: sys.modules.get(name) for name in MODULES}
    found = gpu.cupy, gpu.ndarray, gpu._found.copy(), devices.default.device
    sys.modules.update(MODULES)
    machine.reset(gpus)
    gpu.cupy = gpu.ndarray = None
    gpu._found.clear()
    try:
        gpu.problem()
        yield machine
    finally:
        gpu.cupy, gpu.ndarray, gpu._found[:], devices.default.device = found
        gpu_generators.clear()
        local.context.late_losses = None
        for name, module in modules.items():
            if module is None:
                del sys.modules[name]
            else:
                sys.modules[name] = module
