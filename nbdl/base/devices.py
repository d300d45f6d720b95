"""Where a tensor's memory is: on the CPU, or on one of the GPUs."""

from __future__ import annotations

import functools
import re
from typing import Any

from nbdl.base import gpu
from nbdl.base.errors import error


class device:
    """A place for tensors, named as in PyTorch: "cpu", "cuda:0". Naming one does not need it to exist.

    Inside `with device:` it is where new tensors are made.
    """

    __slots__ = ("index", "type")
    type: str
    index: Any

    def __init__(self, type: str | int | device, index: int | None = None) -> None:
        type = f"cuda:{type}" if isinstance(type, int) else type
        match = re.fullmatch(r"(cpu|cuda|mps|xpu|meta)(?::(\d+))?", str(type))
        if match is None or (match[2] and index is not None):
            raise error(RuntimeError, f"expected a device such as 'cpu', got {type!r}")
        self.type = match[1]
        self.index = int(match[2]) if match[2] else index

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device(type={self.type!r}" + ("" if self.index is None else f", index={self.index}") + ")"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, device) and (self.type, self.index) == (other.type, other.index)

    def __enter__(self) -> device:
        default.outer.append(default.set(self))
        return self

    def __exit__(self, *exception: object) -> None:
        default.device = default.outer.pop()

    def __hash__(self) -> int:
        return hash((self.type, self.index))


CPU = device("cpu")


@functools.cache
def cuda(index: int) -> device:
    """The one object for this GPU, so that tensors' devices can be compared with `is`."""
    return device("cuda", index)


class _Default:
    def __init__(self) -> None:
        self.device = CPU
        """Where tensors go that are made without `device=`."""
        self.outer: list[device] = []

    def set(self, given: str | int | device | None) -> device:
        """Returns the one before."""
        before, self.device = self.device, CPU if given is None or resolve(given) is CPU else device(given)
        return before


default = _Default()


def resolve(given: str | int | device | None) -> device:
    """The value of a `device=` argument as `CPU` or `cuda(index)`. Raises if there is no such device."""
    if given is None:
        given = default.device
    if given is CPU or given == "cpu":
        return CPU
    named = given if isinstance(given, device) else device(given)
    if named.type == "cpu":
        return CPU
    refusal = f"device '{given}' is not available: nbdl runs on the CPU"
    if named.type != "cuda":
        raise error(RuntimeError, f"{refusal} and on NVIDIA GPUs", "use device='cpu'")
    if problem := gpu.problem():
        raise error(RuntimeError, f"{refusal} here, because {problem.missing}", problem.fix)
    if named.index is None:
        return cuda(gpu.current())
    if not 0 <= named.index < (count := gpu.count()):
        there = "there is only cuda:0" if count == 1 else f"the GPUs are cuda:0 to cuda:{count - 1}"
        raise error(RuntimeError, f"device '{named}' is not available: {there}", "use device='cuda'")
    return cuda(named.index)


def of_array(array: Any) -> device:
    return cuda(array.data.device_id) if array.__class__ is gpu.ndarray else CPU


def need_gpu(name: str) -> None:
    """For a function that means nothing without a GPU."""
    if problem := gpu.problem():
        raise error(
            RuntimeError,
            f"{name} needs a GPU: nbdl runs on the CPU here, because {problem.missing}",
            "call it only if is_available()",
        )
