"""The wrapper with which PyTorch scripts ask for several GPUs in one process."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nbdl.base.errors import FallbackWarning, warn
from nbdl.core import Tensor
from nbdl.nn.modules.module import Module

__all__ = ["DataParallel"]


class DataParallel(Module):
    """Calls `module` on the whole batch, where it is. It is here for scripts, and their checkpoints' keys."""

    def __init__(
        self, module: Module, device_ids: Sequence[Any] | None = None, output_device: Any = None, dim: int = 0
    ) -> None:
        super().__init__()
        self.module, self.dim = module, dim
        self.device_ids, self.output_device = list(device_ids or ()), output_device
        if len(self.device_ids) > 1:
            warn("DataParallel runs on one device: use DistributedDataParallel for several", FallbackWarning)

    def forward(self, /, *inputs: Any, **kwargs: Any) -> Any:
        home = next((each.device for each in self.module.parameters() if each.is_cuda), None)
        if home is None:
            return self.module(*inputs, **kwargs)
        return self.module(*_moved(inputs, home), **_moved(kwargs, home))


def _moved(value: Any, device: Any) -> Any:
    """PyTorch's wrapper takes inputs from any device, and scripts rely on that."""
    if type(value) is dict:
        return {key: _moved(each, device) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_moved(each, device) for each in value)
    return value.to(device) if isinstance(value, Tensor) else value
