"""Residual networks (He, Zhang, Ren and Sun, 2015).

Layers are made in torchvision's order and under its names, which fixes the weights that a seed gives and
the keys of a `state_dict`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from nbdl import nn
from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.vision.models._building import builder
from nbdl.vision.models._weights import (
    ResNet18_Weights,
    ResNet34_Weights,
    ResNet50_Weights,
    ResNet101_Weights,
    ResNet152_Weights,
    ResNeXt50_32X4D_Weights,
    Weights,
    Wide_ResNet50_2_Weights,
)

Norm = Callable[[int], nn.Module]


def conv3x3(
    in_planes: int, out_planes: int, stride: int = 1, groups: int = 1, dilation: int = 1
) -> nn.Conv2d:
    return nn.Conv2d(in_planes, out_planes, 3, stride, dilation, dilation, groups, bias=False)


def conv1x1(in_planes: int, out_planes: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(in_planes, out_planes, 1, stride, bias=False)


class BasicBlock(nn.Module):
    """Adds the result of two 3x3 convolutions to its input."""

    expansion: ClassVar[int] = 1

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Module | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: Norm | None = None,
    ) -> None:
        super().__init__()
        if (groups, base_width, dilation) != (1, 64, 1):
            message = f"BasicBlock: expected groups, base_width and dilation of 1, 64 and 1, got {groups}, "
            kind = NotImplementedError if dilation != 1 else ValueError
            raise error(kind, f"{message}{base_width} and {dilation}", "use Bottleneck, as resnet50 does")
        norm = norm_layer or nn.BatchNorm2d
        self.conv1, self.bn1 = conv3x3(inplanes, planes, stride), norm(planes)
        self.relu = nn.ReLU(inplace=True)
        self.conv2, self.bn2 = conv3x3(planes, planes), norm(planes)
        self.downsample, self.stride = downsample, stride

    def forward(self, x: Tensor) -> Tensor:
        change = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        return self.relu(change + (x if self.downsample is None else self.downsample(x)))


class Bottleneck(nn.Module):
    """Narrows its input, convolves it by 3x3 with the stride, widens it again, and adds the input."""

    expansion: ClassVar[int] = 4

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Module | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: Norm | None = None,
    ) -> None:
        super().__init__()
        norm = norm_layer or nn.BatchNorm2d
        narrow, wide = planes * base_width // 64 * groups, planes * self.expansion
        self.conv1, self.bn1 = conv1x1(inplanes, narrow), norm(narrow)
        self.conv2, self.bn2 = conv3x3(narrow, narrow, stride, groups, dilation), norm(narrow)
        self.conv3, self.bn3 = conv1x1(narrow, wide), norm(wide)
        self.relu = nn.ReLU(inplace=True)
        self.downsample, self.stride = downsample, stride

    def forward(self, x: Tensor) -> Tensor:
        narrowed = self.relu(self.bn1(self.conv1(x)))
        change = self.bn3(self.conv3(self.relu(self.bn2(self.conv2(narrowed)))))
        return self.relu(change + (x if self.downsample is None else self.downsample(x)))


Block = type[BasicBlock] | type[Bottleneck]


class ResNet(nn.Module):
    """Takes images of shape (N, 3, H, W) to scores of shape (N, num_classes), through four stages of blocks.

    `layers` counts each stage's blocks. `zero_init_residual` starts every block as the identity.
    """

    def __init__(
        self,
        block: Block,
        layers: Sequence[int],
        num_classes: int = 1000,
        zero_init_residual: bool = False,
        groups: int = 1,
        width_per_group: int = 64,
        replace_stride_with_dilation: Sequence[bool] | None = None,
        norm_layer: Norm | None = None,
    ) -> None:
        super().__init__()
        dilated = [False] * 3 if replace_stride_with_dilation is None else replace_stride_with_dilation
        if len(layers) != 4 or len(dilated) != 3:
            message = f"ResNet: expected 4 layers and 3 flags for dilation, got {layers} and {dilated}"
            raise error(ValueError, message)
        self._norm_layer = norm_layer or nn.BatchNorm2d
        self.inplanes, self.dilation, self.groups, self.base_width = 64, 1, groups, width_per_group
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), self._norm_layer(64)
        self.relu, self.maxpool = nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
        for stage, (count, dilate) in enumerate(zip(layers, [False, *dilated], strict=True)):
            made = self._make_layer(block, 64 * 2**stage, count, 2 if stage else 1, dilate)
            self.add_module(f"layer{stage + 1}", made)
        self.avgpool, self.fc = nn.AdaptiveAvgPool2d((1, 1)), nn.Linear(self.inplanes, num_classes)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
            elif zero_init_residual and isinstance(module, BasicBlock | Bottleneck):
                last = module.bn3 if isinstance(module, Bottleneck) else module.bn2
                if last.weight is not None:
                    nn.init.zeros_(last.weight)

    def _make_layer(
        self, block: Block, planes: int, blocks: int, stride: int = 1, dilate: bool = False
    ) -> nn.Sequential:
        """A stage. Its first block alone changes the size and the number of channels."""
        norm, wide, shortcut = self._norm_layer, planes * block.expansion, None
        stride, dilation = (1, self.dilation * stride) if dilate else (stride, self.dilation)
        if (stride, self.inplanes) != (1, wide):
            shortcut = nn.Sequential(conv1x1(self.inplanes, wide, stride), norm(wide))
        stage = nn.Sequential()
        for _ in range(blocks):
            stage.append(
                block(
                    self.inplanes, planes, stride, shortcut, self.groups, self.base_width, self.dilation, norm
                )
            )
            self.inplanes, self.dilation, stride, shortcut = wide, dilation, 1, None
        return stage

    def forward(self, x: Tensor) -> Tensor:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        for stage in self.layer1, self.layer2, self.layer3, self.layer4:
            x = stage(x)
        return self.fc(self.avgpool(x).flatten(1))


def _builder(
    name: str, block: Block, layers: list[int], choices: type[Weights], **fixed: Any
) -> Callable[..., ResNet]:
    return builder(name, lambda **kwargs: ResNet(block, layers, **fixed, **kwargs), choices, "fc")


resnet18 = _builder("resnet18", BasicBlock, [2, 2, 2, 2], ResNet18_Weights)
resnet34 = _builder("resnet34", BasicBlock, [3, 4, 6, 3], ResNet34_Weights)
resnet50 = _builder("resnet50", Bottleneck, [3, 4, 6, 3], ResNet50_Weights)
resnet101 = _builder("resnet101", Bottleneck, [3, 4, 23, 3], ResNet101_Weights)
resnet152 = _builder("resnet152", Bottleneck, [3, 8, 36, 3], ResNet152_Weights)
resnext50_32x4d = _builder(
    "resnext50_32x4d", Bottleneck, [3, 4, 6, 3], ResNeXt50_32X4D_Weights, groups=32, width_per_group=4
)
wide_resnet50_2 = _builder(
    "wide_resnet50_2", Bottleneck, [3, 4, 6, 3], Wide_ResNet50_2_Weights, width_per_group=128
)
