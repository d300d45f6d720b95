"""What the families of classifiers share: their functions, a list of those, and ways to start weights."""

from __future__ import annotations

import fnmatch
from collections.abc import Callable, Iterable
from typing import Any

from nbdl import nn
from nbdl.base.errors import error
from nbdl.vision.models._weights import Weights

Builder = Callable[..., Any]

_known: dict[str, tuple[Builder, type[Weights]]] = {}


def builder(name: str, make: Builder, choices: type[Weights], head: str) -> Builder:
    """The function `name`. `head` is where the model keeps its last layer."""

    def build(pretrained: bool = False, progress: bool = True, *, weights: Any = None, **kwargs: Any) -> Any:
        """A model with `kwargs`, new or with published `weights`. `pretrained` means "IMAGENET1K_V1"."""
        if weights is None and pretrained:
            weights = pretrained if isinstance(pretrained, Weights | str) else "IMAGENET1K_V1"
        if (chosen := choices.verify(weights)) is None:
            return make(**kwargs)
        if (classes := kwargs.get("num_classes", 1000)) != 1000:
            last = f"model.{head}"
            fix = f"replace the last layer afterwards: {last} = nn.Linear({last}.in_features, {classes})"
            raise error(ValueError, f"{name}: these weights are for 1000 classes, not {classes}", fix)
        model = make(**kwargs, **chosen._arguments)
        model.load_state_dict(chosen.get_state_dict(progress))
        return model

    build.__name__ = build.__qualname__ = name
    build.__module__ = __package__ or ""
    _known[name] = build, choices
    return build


def _find(name: str) -> tuple[Builder, type[Weights]]:
    if name.lower() not in _known:
        raise error(ValueError, f"nbdl lacks the model {name!r}: it has {', '.join(list_models())}")
    return _known[name.lower()]


def get_model(name: str, **config: Any) -> Any:
    return _find(name)[0](**config)


def get_model_weights(name: str | Builder) -> type[Weights]:
    return _find(name if isinstance(name, str) else name.__name__)[1]


def list_models(
    *, include: str | Iterable[str] | None = None, exclude: str | Iterable[str] | None = None
) -> list[str]:
    """`include` and `exclude` are patterns, such as "resnet*"."""

    def matching(patterns: str | Iterable[str]) -> set[str]:
        each = [patterns] if isinstance(patterns, str) else patterns
        return {name for pattern in each for name in fnmatch.filter(_known, pattern)}

    return sorted(matching(include or "*") - matching(exclude or ()))


def start_weights(
    model: nn.Module, start_linear: Callable[[Any], Any] = lambda w: nn.init.normal_(w, 0, 0.01)
) -> None:
    for module in model.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
        elif isinstance(module, nn.Linear):
            start_linear(module.weight)
        else:
            continue
        if module.bias is not None:
            nn.init.zeros_(module.bias)
