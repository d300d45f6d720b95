"""Densely connected networks (Huang, Liu, van der Maaten and Weinberger, 2016)."""

from __future__ import annotations

from collections.abc import Sequence

from nbdl import core, nn
from nbdl.core import Tensor
from nbdl.vision.models._building import builder
from nbdl.vision.models._weights import DenseNet121_Weights


def _add_unit(module: nn.Module, suffix: str, a: int, b: int, kernel: int) -> None:
    module.add_module(f"norm{suffix}", nn.BatchNorm2d(a))
    module.add_module(f"relu{suffix}", nn.ReLU(inplace=True))
    module.add_module(f"conv{suffix}", nn.Conv2d(a, b, kernel, padding=kernel // 2, bias=False))


class DenseBlock(nn.ModuleDict):
    """Each layer's result is joined to all that came before it."""

    def forward(self, x: Tensor) -> Tensor:
        parts = [x]
        for layer in self.values():
            parts.append(layer(core.cat(parts, 1)))
        return core.cat(parts, 1)


class DenseNet(nn.Module):
    def __init__(
        self,
        growth_rate: int = 32,
        block_config: Sequence[int] = (6, 12, 24, 16),
        num_init_features: int = 64,
        bn_size: int = 4,
        drop_rate: float = 0,
        num_classes: int = 1000,
    ) -> None:
        super().__init__()
        self.features, channels = nn.Sequential(), num_init_features
        add = self.features.add_module
        add("conv0", nn.Conv2d(3, channels, 7, 2, 3, bias=False))
        add("norm0", nn.BatchNorm2d(channels))
        add("relu0", nn.ReLU(inplace=True))
        add("pool0", nn.MaxPool2d(3, 2, 1))
        for stage, count in enumerate(block_config, 1):
            add(f"denseblock{stage}", block := DenseBlock())
            for number in range(1, count + 1):
                layer = block[f"denselayer{number}"] = nn.Sequential()
                _add_unit(layer, "1", channels, bn_size * growth_rate, 1)
                _add_unit(layer, "2", bn_size * growth_rate, growth_rate, 3)
                if drop_rate:
                    layer.add_module("dropout", nn.Dropout(drop_rate))
                channels += growth_rate
            if stage < len(block_config):
                add(f"transition{stage}", transition := nn.Sequential())
                _add_unit(transition, "", channels, channels // 2, 1)
                transition.add_module("pool", nn.AvgPool2d(2, 2))
                channels //= 2
        add("norm5", nn.BatchNorm2d(channels))
        self.classifier = nn.Linear(channels, num_classes)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight)
            elif isinstance(module, nn.Linear) and module.bias is not None:
                nn.init.zeros_(module.bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.features(x).relu().mean((-2, -1)))


densenet121 = builder("densenet121", DenseNet, DenseNet121_Weights, "classifier")
