"""Image datasets, transforms and models, with torchvision's names."""

from nbdl.vision import datasets, io, models, transforms, tv_tensors, utils

__all__ = ["datasets", "io", "models", "transforms", "tv_tensors", "utils"]
