"""The wrapper with which PyTorch scripts ask for several GPUs in one process."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nbdl.base.errors import FallbackWarning, warn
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
        return self.module(*inputs, **kwargs)
