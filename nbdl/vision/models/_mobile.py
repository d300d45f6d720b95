"""Networks of inverted residual blocks: MobileNet V2 and V3 (Sandler et al., 2018; Howard et al., 2019) and
EfficientNet (Tan and Le, 2019). Layers have torchvision's order and names."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from nbdl import nn
from nbdl.core import Tensor
from nbdl.vision.models import _weights as published
from nbdl.vision.models._building import builder, start_weights

Make = Callable[..., nn.Module]


def _eights(channels: float) -> int:
    """The nearest multiple of 8 that loses no more than a tenth."""
    nearest = max(int(channels + 4) // 8 * 8, 8)
    return nearest + 8 * (nearest < 0.9 * channels)


def _unit(
    norm: Make, activation: Make | None, a: int, b: int, kernel: int = 1, stride: int = 1, groups: int = 1
) -> nn.Sequential:
    convolution = nn.Conv2d(a, b, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, norm(b), *([] if activation is None else [activation(inplace=True)]))


def _widened(
    norm: Make, activation: Make, channels: int, wide: int, kernel: int, stride: int
) -> list[nn.Module]:
    first = [] if wide == channels else [_unit(norm, activation, channels, wide)]
    return [*first, _unit(norm, activation, wide, wide, kernel, stride, wide)]


class SqueezeExcitation(nn.Module):
    """Scales each channel by a gate that looks at the means of all."""

    def __init__(self, channels: int, narrow: int, activation: nn.Module, gate: nn.Module) -> None:
        super().__init__()
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.fc1, self.fc2 = nn.Conv2d(channels, narrow, 1), nn.Conv2d(narrow, channels, 1)
        self.activation, self.scale_activation = activation, gate

    def forward(self, x: Tensor) -> Tensor:
        return x * self.scale_activation(self.fc2(self.activation(self.fc1(self.avgpool(x)))))


class InvertedResidual(nn.Module):
    """Adds its input where the shapes allow. Then training skips it for a share `skipped` of the samples."""

    def __init__(self, name: str, layers: list[nn.Module], adds: bool, skipped: float = 0.0) -> None:
        super().__init__()
        self._name, self.use_res_connect, self.skipped = name, adds, skipped
        self.add_module(name, nn.Sequential(*layers))

    def forward(self, x: Tensor) -> Tensor:
        change = getattr(self, self._name)(x)
        if not self.use_res_connect:
            return change
        if self.training and self.skipped:
            kept = 1 - self.skipped
            change = change * (x.new_empty(len(x), 1, 1, 1).bernoulli_(kept) / kept)
        return x + change


class _Mobile(nn.Module):
    def __init__(self, features: list[nn.Module], *head: nn.Module) -> None:
        super().__init__()
        self.features, self.avgpool = nn.Sequential(*features), nn.AdaptiveAvgPool2d(1)
        self.classifier = nn.Sequential(*head)

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.avgpool(self.features(x)).flatten(1))


class MobileNetV2(_Mobile):
    def __init__(
        self,
        num_classes: int = 1000,
        width_mult: float = 1.0,
        *,
        norm_layer: Make | None = None,
        dropout: float = 0.2,
    ) -> None:
        norm, channels = norm_layer or nn.BatchNorm2d, _eights(32 * width_mult)
        features: list[nn.Module] = [_unit(norm, nn.ReLU6, 3, channels, 3, 2)]
        stages = zip(
            (16, 24, 32, 64, 96, 160, 320), (1, 2, 3, 4, 3, 3, 1), (1, 2, 2, 2, 1, 2, 1), strict=True
        )
        for width, count, first_stride in stages:
            for stride in [first_stride] + [1] * (count - 1):
                wide, out = channels * (1 if width == 16 else 6), _eights(width * width_mult)
                layers = [*_widened(norm, nn.ReLU6, channels, wide, 3, stride), *_unit(norm, None, wide, out)]
                features.append(InvertedResidual("conv", layers, (stride, channels) == (1, out)))
                channels = out
        last = _eights(1280 * max(width_mult, 1))
        features.append(_unit(norm, nn.ReLU6, channels, last))
        super().__init__(features, nn.Dropout(dropout), nn.Linear(last, num_classes))
        self.last_channel = last
        start_weights(self)


# Each block's kernel, inner and outer width, and stride; then "e" for excitation and "h" for hard swish.
_SMALL = "3 16 16 2 e, 3 72 24 2, 3 88 24 1, 5 96 40 2 e h, 5 240 40 1 e h, 5 240 40 1 e h, 5 120 48 1 e h, "
_SMALL += "5 144 48 1 e h, 5 288 96 2 e h, 5 576 96 1 e h, 5 576 96 1 e h"
_LARGE = (
    "3 16 16 1, 3 64 24 2, 3 72 24 1, 5 72 40 2 e, 5 120 40 1 e, 5 120 40 1 e, 3 240 80 2 h, 3 200 80 1 h, "
)
_LARGE += "3 184 80 1 h, 3 184 80 1 h, 3 480 112 1 e h, 3 672 112 1 e h, 5 672 160 2 e h, 5 960 160 1 e h, "
_LARGE += "5 960 160 1 e h"


class MobileNetV3(_Mobile):
    def __init__(
        self,
        blocks: str,
        last: int,
        /,
        *,
        num_classes: int = 1000,
        norm_layer: Make | None = None,
        dropout: float = 0.2,
    ) -> None:
        norm, channels = norm_layer or partial(nn.BatchNorm2d, eps=0.001, momentum=0.01), 16
        features: list[nn.Module] = [_unit(norm, nn.Hardswish, 3, channels, 3, 2)]
        for block in blocks.split(","):
            kernel, wide, out, stride = map(int, block.split()[:4])
            layers = _widened(norm, nn.Hardswish if "h" in block else nn.ReLU, channels, wide, kernel, stride)
            if "e" in block:
                layers.append(SqueezeExcitation(wide, _eights(wide // 4), nn.ReLU(), nn.Hardsigmoid()))
            layers.append(_unit(norm, None, wide, out))
            features.append(InvertedResidual("block", layers, (stride, channels) == (1, out)))
            channels = out
        features.append(_unit(norm, nn.Hardswish, channels, 6 * channels))
        hidden = nn.Linear(6 * channels, last), nn.Hardswish(inplace=True), nn.Dropout(dropout, inplace=True)
        super().__init__(features, *hidden, nn.Linear(last, num_classes))
        start_weights(self)


class EfficientNet(_Mobile):
    """The smallest of its family, B0."""

    def __init__(
        self,
        *,
        num_classes: int = 1000,
        dropout: float = 0.2,
        stochastic_depth_prob: float = 0.2,
        norm_layer: Make | None = None,
    ) -> None:
        norm, channels, counts = norm_layer or nn.BatchNorm2d, 32, (1, 2, 2, 3, 3, 4, 1)
        features: list[nn.Module] = [_unit(norm, nn.SiLU, 3, channels, 3, 2)]
        widths, kernels, strides = (
            (16, 24, 40, 80, 112, 192, 320),
            (3, 3, 5, 3, 5, 5, 3),
            (1, 2, 2, 2, 1, 2, 1),
        )
        chances = (stochastic_depth_prob * depth / sum(counts) for depth in range(sum(counts)))
        for out, kernel, first_stride, count in zip(widths, kernels, strides, counts, strict=True):
            features.append(stage := nn.Sequential())
            for stride in [first_stride] + [1] * (count - 1):
                wide = channels * (1 if out == 16 else 6)
                layers = _widened(norm, nn.SiLU, channels, wide, kernel, stride)
                layers.append(SqueezeExcitation(wide, channels // 4, nn.SiLU(inplace=True), nn.Sigmoid()))
                layers.append(_unit(norm, None, wide, out))
                stage.append(InvertedResidual("block", layers, (stride, channels) == (1, out), next(chances)))
                channels = out
        features.append(_unit(norm, nn.SiLU, channels, 4 * channels))
        super().__init__(features, nn.Dropout(dropout, inplace=True), nn.Linear(4 * channels, num_classes))
        start_weights(self, lambda weight: nn.init.uniform_(weight, -(num_classes**-0.5), num_classes**-0.5))


def _v3(name: str, blocks: str, last: int, choices: Any) -> Any:
    return builder(name, partial(MobileNetV3, blocks, last), choices, "classifier[3]")


mobilenet_v2 = builder("mobilenet_v2", MobileNetV2, published.MobileNet_V2_Weights, "classifier[1]")
mobilenet_v3_small = _v3("mobilenet_v3_small", _SMALL, 1024, published.MobileNet_V3_Small_Weights)
mobilenet_v3_large = _v3("mobilenet_v3_large", _LARGE, 1280, published.MobileNet_V3_Large_Weights)
efficientnet_b0 = builder("efficientnet_b0", EfficientNet, published.EfficientNet_B0_Weights, "classifier[1]")
