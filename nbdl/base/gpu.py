"""Finding CuPy, a driver and a GPU, and moving arrays to and from them.

This is the one module that loads CuPy. Others import it only after `problem()` has found nothing missing.
"""

from __future__ import annotations

import contextlib
import importlib
from typing import Any, NamedTuple

import numpy as np

OLDEST_CUPY = 14
"""The first with bfloat16, and with NumPy 2's rules for scalars."""

cupy: Any = None
"""The module, once it has been found to have a GPU. Until then no array can be on one."""
ndarray: Any = None
"""Its array class, for `array.__class__ is gpu.ndarray`."""


class Problem(NamedTuple):
    """Why there is no GPU to use."""

    missing: str
    fix: str


_INSTALL = (
    'run pip install ".[cuda13]" in nbdl\'s folder, or ".[cuda12]" if nvidia-smi shows CUDA 12; '
    "or use device='cpu'"
)
_NO_CUPY = Problem("CuPy is not installed", _INSTALL)
_NO_GPU = Problem(
    "the NVIDIA driver finds no GPU", "check nvidia-smi and CUDA_VISIBLE_DEVICES, or use device='cpu'"
)
_INSUFFICIENT_DRIVER, _NO_DEVICE = 35, 100
_STAY = contextlib.nullcontext()
_found: list[Problem | None] = []


def version_text(version: int) -> str:
    """CUDA's 12080 as "12.8"."""
    return f"{version // 1000}.{version % 1000 // 10}"


def _driver_problem(runtime: Any, failure: Any) -> Problem:
    if failure.status == _NO_DEVICE:
        return _NO_GPU
    if failure.status != _INSUFFICIENT_DRIVER:
        return Problem(f"CUDA does not start: {failure}", "check that nvidia-smi runs, or use device='cpu'")
    if not (driver := runtime.driverGetVersion()):
        return Problem(
            "no NVIDIA driver is installed",
            "install one from nvidia.com/drivers, start a container with --gpus all, or use device='cpu'",
        )
    return Problem(
        f"the NVIDIA driver supports CUDA {version_text(driver)}, which is too old for the installed CuPy",
        f"update the driver, or uninstall CuPy and {_INSTALL}",
    )


def _search() -> Problem | None:
    global cupy, ndarray
    try:
        module = importlib.import_module("cupy")
    except ImportError as failure:
        if isinstance(failure, ModuleNotFoundError) and failure.name == "cupy":
            return _NO_CUPY
        return Problem(f"CuPy does not load: {failure.__cause__ or failure}", _INSTALL)
    if int(module.__version__.partition(".")[0]) < OLDEST_CUPY:
        return Problem(f"CuPy is at {module.__version__}, and nbdl needs {OLDEST_CUPY} or later", _INSTALL)
    runtime = module.cuda.runtime
    try:
        if not runtime.getDeviceCount():
            return _NO_GPU
    except runtime.CUDARuntimeError as failure:
        return _driver_problem(runtime, failure)
    try:
        module.cuda.nvrtc.getVersion()  # CuPy compiles even its simplest kernels on first use
    except Exception as failure:
        return Problem(f"CUDA's compiler library, NVRTC, does not load: {failure}", _INSTALL)
    try:
        module.cuda.cublas  # noqa: B018  (CuPy loads it when it is first named)
    except ImportError as failure:
        return Problem(f"cuBLAS does not load: {str(failure).splitlines()[0]}", _INSTALL)
    cupy, ndarray = module, module.ndarray
    _watch_peaks()
    return None


peaks: dict[int, tuple[int, int]] = {}
"""For each GPU that has been used: the most bytes that CuPy's pool has had allocated, and reserved."""


def note_usage(index: int) -> tuple[int, int]:
    """The bytes allocated and reserved now on GPU `index`, which is the current one."""
    pool = cupy.get_default_memory_pool()
    now, most = (pool.used_bytes(), pool.total_bytes()), peaks.get(index, (-1, -1))
    if now[0] > most[0] or now[1] > most[1]:
        peaks[index] = max(now[0], most[0]), max(now[1], most[1])
    return now


def _watch_peaks() -> None:
    """The pool keeps no peaks, but tells hooks of what this thread allocates."""

    class Peaks(cupy.cuda.MemoryHook):
        name = "nbdl's peaks"

        def malloc_postprocess(self, device_id: int, **_: int) -> None:
            note_usage(device_id)

    peaks.clear()
    with contextlib.suppress(KeyError):  # it is there already if nbdl has been imported anew
        Peaks().__enter__()


def problem() -> Problem | None:
    """What is missing, or None if a GPU can be used. The first call imports CuPy."""
    if not _found or _found[0] is _NO_CUPY:  # a notebook may have installed it since
        _found[:] = [_search()]
    return _found[0]


def count() -> int:
    return 0 if problem() else cupy.cuda.runtime.getDeviceCount()


def current() -> int:
    return cupy.cuda.runtime.getDevice()


def on(index: int) -> contextlib.AbstractContextManager[Any]:
    """CuPy allocates and launches on the current GPU, wherever the operands are."""
    return _STAY if index == current() else cupy.cuda.Device(index)


def beside(array: Any) -> contextlib.AbstractContextManager[Any]:
    """Makes the array's GPU the current one, if it has one."""
    return on(array.data.device_id) if array.__class__ is ndarray else _STAY


# ---- copies. Each is dense and row-major, and is ordered with the work on the current stream.


def is_pinned(array: np.ndarray) -> bool:
    return cupy is not None and array.size > 0 and cupy.cuda.pinned_memory.is_memory_pinned(array.ctypes.data)


def pinned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Page-locked host memory, which a GPU can copy while the CPU goes on."""
    size = int(np.prod(shape)) * dtype.itemsize
    if not size:
        return np.empty(shape, dtype)
    return np.frombuffer(cupy.cuda.alloc_pinned_memory(size), np.uint8, size).view(dtype).reshape(shape)


def keep_until(event: Any, array: Any) -> None:
    cupy.cuda.pinned_memory._add_to_watch_list(event, array)


def end_of(array: Any) -> int:
    """The address after the last byte of an array that is not empty, and has no negative stride."""
    reach = sum((size - 1) * step for size, step in zip(array.shape, array.strides, strict=True))
    return array.data.ptr + reach + array.dtype.itemsize


def bits(array: Any) -> Any:
    """The same memory as unsigned integers, which CuPy moves unchanged: it would fill -0.0 in as 0.0."""
    return array.view(f"u{array.dtype.itemsize}")


def upload(array: np.ndarray, index: int, non_blocking: bool = False) -> Any:
    """CuPy stages ordinary memory at once. Only pinned memory is still being read when it returns."""
    with on(index):
        wait = not non_blocking and is_pinned(array)
        return cupy.array(bits(np.asarray(array)), order="C", blocking=wait).view(array.dtype)


def download(array: Any, non_blocking: bool = False) -> np.ndarray:
    """With `non_blocking` the result is pinned, and holds the values only after a synchronisation."""
    with on(array.data.device_id):
        if not non_blocking or not array.size:
            return array.get()
        out = pinned_empty(array.shape, array.dtype)
        array.get(out=out, blocking=False)
        # Were `out` dropped early, its memory would be handed out again while the copy still writes to it.
        keep_until(cupy.cuda.get_current_stream().record(), out)
        return out


def hand_over(array: Any, index: int) -> Any:
    """A copy on another GPU. Each has its own stream, so they wait for each other before and after."""
    with on(array.data.device_id):
        dense = array if array.flags.c_contiguous else array.copy()
        source = cupy.cuda.get_current_stream()
        ready = source.record()
    with on(index):
        target = cupy.cuda.get_current_stream()
        target.wait_event(ready)
        moved = dense.copy()
        copied = target.record()
    with on(array.data.device_id):
        source.wait_event(copied)
    return moved


def to_host(array: Any) -> Any:
    """The array itself if it is NumPy's, and otherwise a copy, which waits for the GPU."""
    return download(array) if array.__class__ is ndarray else array
