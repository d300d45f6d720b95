"""Which GPUs there are, and which is the current one."""

from __future__ import annotations

from typing import Any, NamedTuple

from nbdl.base import devices, gpu
from nbdl.base.errors import error


def index_of(name: str, given: Any) -> int:
    """The GPU that an argument names. None is the current one."""
    devices.need_gpu(name)
    if given is not None and devices.device(given).type != "cuda":
        raise error(ValueError, f"{name}: expected a GPU such as 0 or 'cuda:0', got {given!r}")
    return devices.resolve("cuda" if given is None else given).index


def is_available() -> bool:
    """Whether CuPy, a driver and a GPU are all there. `nbdl info` says which is not."""
    return gpu.problem() is None


def is_initialized() -> bool:
    return gpu.cupy is not None


def init() -> None:
    devices.need_gpu("cuda.init")


def device_count() -> int:
    return gpu.count()


def current_device() -> int:
    return index_of("cuda.current_device", None)


def set_device(device: Any) -> None:
    """Make it the GPU that "cuda" means in this thread. A negative number changes nothing."""
    if not (isinstance(device, int) and device < 0):
        index = index_of("cuda.set_device", device)
        gpu.cupy.cuda.runtime.setDevice(index)


class device:
    """Inside `with`, this GPU is the current one. None and -1 change nothing."""

    def __init__(self, device: Any) -> None:
        stays = device is None or (isinstance(device, int) and device < 0)
        self.idx = -1 if stays else index_of("cuda.device", device)
        self._outer: list[int] = []

    def __enter__(self) -> None:
        self._outer.append(-1 if self.idx < 0 else gpu.current())
        set_device(self.idx)

    def __exit__(self, *exception: object) -> None:
        set_device(self._outer.pop())


class Properties(NamedTuple):
    name: str
    major: int
    minor: int
    total_memory: int
    multi_processor_count: int


def _properties(name: str, device: Any) -> Properties:
    index = index_of(name, device)
    found = gpu.cupy.cuda.runtime.getDeviceProperties(index)
    numbers = (found[key] for key in ("major", "minor", "totalGlobalMem", "multiProcessorCount"))
    return Properties(found["name"].decode(), *numbers)


def get_device_properties(device: Any = None) -> Properties:
    return _properties("cuda.get_device_properties", device)


def get_device_name(device: Any = None) -> str:
    return _properties("cuda.get_device_name", device).name


def get_device_capability(device: Any = None) -> tuple[int, int]:
    found = _properties("cuda.get_device_capability", device)
    return found.major, found.minor


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Before Ampere, bfloat16 is multiplied as float32."""
    return is_available() and (including_emulation or get_device_capability() >= (8, 0))
