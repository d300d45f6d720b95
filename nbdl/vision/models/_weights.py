"""The weights that torchvision publishes, and how images are prepared for them."""

from __future__ import annotations

import enum
import os
import re
from pathlib import Path
from typing import Any, Self

from nbdl import serialization
from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.vision import _download
from nbdl.vision.transforms import functional as F
from nbdl.vision.transforms._base import Transform

_SITE = "https://download.pytorch.org/models"
_MOST_BYTES = 2**30


class ImageClassification(Transform):
    """Resizes, crops and normalizes a PIL image or a tensor, as ImageNet's validation images are."""

    interpolation = F.InterpolationMode.BILINEAR

    def __init__(self, resize_size: int, interpolation: str = "bilinear") -> None:
        super().__init__()
        self.interpolation = F.InterpolationMode(interpolation)
        self.resize_size, self.crop_size = [resize_size], [224]
        self.mean, self.std = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]

    def forward(self, img: Any) -> Tensor:
        img = F.center_crop(F.resize(img, self.resize_size, self.interpolation), self.crop_size)
        pixels = img if isinstance(img, Tensor) else F.pil_to_tensor(img)
        return F.normalize(F.convert_image_dtype(pixels), self.mean, self.std)


def _checkpoints() -> Path:
    """PyTorch's own folder, so that neither library fetches what the other has."""
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.environ.get("TORCH_HOME") or Path(caches, "torch")).expanduser() / "hub/checkpoints"


class Weights(enum.Enum):
    """A member's value is its file's name, which ends in the start of its SHA-256, and how to resize."""

    def __init__(self, stem: str, *resizing: Any) -> None:
        self._stem, self._resizing = stem, resizing

    @classmethod
    def verify(cls, obj: Any) -> Self | None:
        """A member, from itself or its name."""
        if obj is None or isinstance(obj, cls):
            return obj
        if (found := cls.__members__.get(str(obj).removeprefix(f"{cls.__name__}."))) is None:
            message = f"expected None or one of {cls.__name__}'s {', '.join(cls.__members__)}, got {obj!r}"
            raise error(KeyError if isinstance(obj, str) else TypeError, message)
        return found

    @property
    def url(self) -> str:
        return f"{_SITE}/{self._stem}.pth"

    @property
    def meta(self) -> dict[str, Any]:
        raise error(NotImplementedError, f"nbdl lacks {self}.meta, with the names of ImageNet's classes")

    @property
    def _arguments(self) -> dict[str, Any]:
        """For a model that these weights are about to replace."""
        return {"init_weights": False} if self._stem.startswith("vgg") else {}

    def transforms(self) -> ImageClassification:
        return ImageClassification(*self._resizing)

    def get_state_dict(self, progress: bool = True) -> dict[str, Tensor]:
        path = _checkpoints() / f"{self._stem}.pth"
        if not path.is_file():
            published = _download.Published(_MOST_BYTES, "sha256", self._stem.rpartition("-")[2])
            _download.download([self.url], path, published, progress)
        return serialization.load(path)


class ResNet18_Weights(Weights):
    IMAGENET1K_V1 = DEFAULT = "resnet18-f37072fd", 256


class ResNet34_Weights(Weights):
    IMAGENET1K_V1 = DEFAULT = "resnet34-b627a593", 256


class ResNet50_Weights(Weights):
    IMAGENET1K_V1 = "resnet50-0676ba61", 256
    IMAGENET1K_V2 = DEFAULT = "resnet50-11ad3fa6", 232


class ResNet101_Weights(Weights):
    IMAGENET1K_V1 = "resnet101-63fe2227", 256
    IMAGENET1K_V2 = DEFAULT = "resnet101-cd907fc2", 232


class ResNet152_Weights(Weights):
    IMAGENET1K_V1 = "resnet152-394f9c45", 256
    IMAGENET1K_V2 = DEFAULT = "resnet152-f82ba261", 232


class ResNeXt50_32X4D_Weights(Weights):
    IMAGENET1K_V1 = "resnext50_32x4d-7cdf4587", 256
    IMAGENET1K_V2 = DEFAULT = "resnext50_32x4d-1a0047aa", 232


class Wide_ResNet50_2_Weights(Weights):
    IMAGENET1K_V1 = "wide_resnet50_2-95faca4d", 256
    IMAGENET1K_V2 = DEFAULT = "wide_resnet50_2-9ba9bcbe", 232


class AlexNet_Weights(Weights):
    IMAGENET1K_V1 = DEFAULT = "alexnet-owt-7be5be79", 256


class VGG11_Weights(Weights):
    IMAGENET1K_V1 = DEFAULT = "vgg11-8a719046", 256


class VGG11_BN_Weights(Weights):
    IMAGENET1K_V1 = DEFAULT = "vgg11_bn-6002323d", 256


class VGG13_Weights(Weights):
    IMAGENET1K_V1 = DEFAULT = "vgg13-19584684", 256


class VGG13_BN_Weights(Weights):
    IMAGENET1K_V1 = DEFAULT = "vgg13_bn-abd245e5", 256


class VGG16_Weights(Weights):
    IMAGENET1K_V1 = DEFAULT = "vgg16-397923af", 256


class VGG16_BN_Weights(Weights):
    IMAGENET1K_V1 = DEFAULT = "vgg16_bn-6c64b313", 256


class VGG19_Weights(Weights):
    IMAGENET1K_V1 = DEFAULT = "vgg19-dcbb9e9d", 256


class VGG19_BN_Weights(Weights):
    IMAGENET1K_V1 = DEFAULT = "vgg19_bn-c79401a0", 256


class MobileNet_V2_Weights(Weights):
    IMAGENET1K_V1 = "mobilenet_v2-b0353104", 256
    IMAGENET1K_V2 = DEFAULT = "mobilenet_v2-7ebf99e0", 232


class MobileNet_V3_Small_Weights(Weights):
    IMAGENET1K_V1 = DEFAULT = "mobilenet_v3_small-047dcff4", 256


class MobileNet_V3_Large_Weights(Weights):
    IMAGENET1K_V1 = "mobilenet_v3_large-8738ca79", 256
    IMAGENET1K_V2 = DEFAULT = "mobilenet_v3_large-5c1a4163", 232


class EfficientNet_B0_Weights(Weights):
    IMAGENET1K_V1 = DEFAULT = "efficientnet_b0_rwightman-7f5810bc", 256, "bicubic"


class DenseNet121_Weights(Weights):
    IMAGENET1K_V1 = DEFAULT = "densenet121-a639ec97", 256

    def get_state_dict(self, progress: bool = True) -> dict[str, Tensor]:
        """The file is from a time when a layer could be called `norm.1`."""
        state = super().get_state_dict(progress)
        return {
            re.sub(r"(denselayer\d+\.(?:norm|conv))\.", r"\1", key): value for key, value in state.items()
        }
