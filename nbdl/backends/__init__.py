"""The flags of PyTorch's GPU libraries. As there, they do nothing on the CPU."""

from nbdl.backends import cuda, cudnn, mps

__all__ = ["cuda", "cudnn", "mps"]
