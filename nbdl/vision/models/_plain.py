"""Stacks of convolutions: AlexNet (Krizhevsky, 2014) and VGG (Simonyan and Zisserman, 2014)."""

from __future__ import annotations

from typing import Any

from nbdl import nn
from nbdl.core import Tensor
from nbdl.vision.models import _weights as published
from nbdl.vision.models._building import Builder, builder, start_weights


class _Stack(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.avgpool(self.features(x)).flatten(1))


class AlexNet(_Stack):
    def __init__(self, num_classes: int = 1000, dropout: float = 0.5) -> None:
        super().__init__()
        self.features, channels = nn.Sequential(), 3
        for number, (width, kernel) in enumerate([(64, 11), (192, 5), (384, 3), (256, 3), (256, 3)]):
            convolution = nn.Conv2d(channels, width, kernel, 1 if number else 4, min(kernel // 2, 2))
            self.features.extend([convolution, nn.ReLU(inplace=True)])
            if number not in (2, 3):
                self.features.append(nn.MaxPool2d(3, 2))
            channels = width
        self.avgpool, self.classifier = nn.AdaptiveAvgPool2d((6, 6)), nn.Sequential()
        for features in 256 * 6 * 6, 4096:
            self.classifier.extend([nn.Dropout(dropout), nn.Linear(features, 4096), nn.ReLU(inplace=True)])
        self.classifier.append(nn.Linear(4096, num_classes))


class VGG(_Stack):
    """`features` gives 512 channels."""

    def __init__(
        self, features: nn.Module, num_classes: int = 1000, init_weights: bool = True, dropout: float = 0.5
    ) -> None:
        super().__init__()
        self.features, self.avgpool, self.classifier = features, nn.AdaptiveAvgPool2d((7, 7)), nn.Sequential()
        for width in 512 * 7 * 7, 4096:
            self.classifier.extend([nn.Linear(width, 4096), nn.ReLU(inplace=True), nn.Dropout(dropout)])
        self.classifier.append(nn.Linear(4096, num_classes))
        if init_weights:
            start_weights(self)


def _vgg(name: str, early: int, late: int) -> Builder:
    """With `early` convolutions in each of the first two stages, and `late` in each of the other three."""

    def make(**kwargs: Any) -> VGG:
        features, channels = nn.Sequential(), 3
        for width in 64, 128, 256, 512, 512:
            for _ in range(early if width < 256 else late):
                features.append(nn.Conv2d(channels, width, 3, padding=1))
                if name.endswith("_bn"):
                    features.append(nn.BatchNorm2d(width))
                features.append(nn.ReLU(inplace=True))
                channels = width
            features.append(nn.MaxPool2d(2, 2))
        return VGG(features, **kwargs)

    return builder(name, make, getattr(published, f"{name.upper()}_Weights"), "classifier[6]")


alexnet = builder("alexnet", AlexNet, published.AlexNet_Weights, "classifier[6]")
vgg11, vgg11_bn = _vgg("vgg11", 1, 2), _vgg("vgg11_bn", 1, 2)
vgg13, vgg13_bn = _vgg("vgg13", 2, 2), _vgg("vgg13_bn", 2, 2)
vgg16, vgg16_bn = _vgg("vgg16", 2, 3), _vgg("vgg16_bn", 2, 3)
vgg19, vgg19_bn = _vgg("vgg19", 2, 4), _vgg("vgg19_bn", 2, 4)
