"""Tools under the names that PyTorch gives them."""

from nbdl.utils import checkpoint, data, dlpack

__all__ = ["checkpoint", "data", "dlpack"]
