"""A model's arguments as a flat list of tensors, and which of their dimensions may change."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from nbdl.base.errors import error
from nbdl.core import Tensor


@dataclass(frozen=True)
class Dim:
    """A dimension that may change, for `dynamic_shapes`. The model is tried with sizes within its bounds."""

    name: str
    _: dataclasses.KW_ONLY
    min: int | None = None
    max: int | None = None
    _optional: bool = dataclasses.field(default=False, repr=False)

    AUTO: ClassVar[Dim]
    """Dynamic if the model allows it."""
    DYNAMIC: ClassVar[Dim]
    STATIC: ClassVar[None] = None


Dim.AUTO, Dim.DYNAMIC = Dim("<auto>", _optional=True), Dim("<dynamic>")
Axes = dict[tuple[int, int], Dim]
"""By the position of an input and of its dimension."""


def leaves(tree: Any, path: str = "") -> Iterator[tuple[str, Tensor]]:
    if isinstance(tree, Tensor):
        yield path, tree
        return
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        tree = vars(tree)
    for key, item in (
        tree.items()
        if isinstance(tree, Mapping)
        else enumerate(tree)
        if isinstance(tree, tuple | list)
        else ()
    ):
        yield from leaves(item, f"{path}_{key}" if path else str(key))


def rebuilt(tree: Any, tensors: Iterator[Tensor]) -> Any:
    if isinstance(tree, Tensor):
        return next(tensors)
    if not any(leaves(tree)):
        return tree
    if isinstance(tree, Mapping):
        return {key: rebuilt(item, tensors) for key, item in tree.items()}
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        return dataclasses.replace(tree, **rebuilt(vars(tree), tensors))
    items = [rebuilt(item, tensors) for item in tree]
    return tree._make(items) if hasattr(tree, "_make") else type(tree)(items)


def named_arguments(
    model: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    try:
        parameters = list(inspect.signature(getattr(model, "forward", model)).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [
        each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
    ]
    names += [f"input_{i}" if len(args) > 1 else "input" for i in range(len(names), len(args))]
    return {**dict(zip(names, args, strict=False)), **kwargs}


def with_names(kind: str, given: Sequence[str] | None, defaults: list[str]) -> list[str]:
    if isinstance(given, str) or not all(isinstance(name, str) and name for name in given or ()):
        raise error(TypeError, f"onnx.export: expected {kind}_names to be a list of names, got {given!r}")
    given = list(given or ())
    if len(given) > len(defaults):
        raise error(
            ValueError,
            f"onnx.export: got {len(given)} {kind}_names, but the model has {len(defaults)} {kind}s",
        )
    return given + defaults[len(given) :]


def _axes_of(spec: Any, tensor: Tensor, name: str) -> Iterator[tuple[int, Dim]]:
    for axis, dim in spec.items() if isinstance(spec, Mapping) else enumerate(spec):
        if not isinstance(axis, int) or not -tensor.ndim <= axis < tensor.ndim:
            raise error(
                ValueError,
                f"onnx.export: {name!r} has shape {tuple(tensor.shape)}, and no dimension {axis!r}",
            )
        if not isinstance(dim, str | Dim | int | None):
            raise error(TypeError, f"onnx.export: expected a name or an onnx.Dim for {name!r}, got {dim!r}")
        if isinstance(dim, str | Dim):
            dim = Dim(dim) if isinstance(dim, str) else dim
            own = Dim(f"{name}_dim{axis % tensor.ndim}", _optional=dim._optional)
            yield axis % tensor.ndim, own if dim in (Dim.AUTO, Dim.DYNAMIC) else dim


def from_dynamic_axes(given: Mapping[str, Any], names: list[str], tensors: list[Tensor]) -> Axes:
    axes: Axes = {}
    for i, (name, tensor) in enumerate(zip(names, tensors, strict=True)):
        spec = given.get(name, {})
        spec = spec if isinstance(spec, Mapping) else dict.fromkeys(spec, Dim.DYNAMIC)
        axes.update({(i, axis): dim for axis, dim in _axes_of(spec, tensor, name)})
    return axes


def from_dynamic_shapes(given: Any, arguments: dict[str, Any], names: list[str]) -> Axes:
    """`given` has the structure of the arguments, with each tensor's dimensions in its place."""

    def specs(tree: Any, spec: Any) -> Iterator[tuple[Tensor, Any]]:
        if isinstance(tree, Tensor) or spec is None:
            yield from ((tensor, spec or {}) for _, tensor in leaves(tree))
            return
        items = tree if isinstance(tree, Mapping) else dict(enumerate(tree))
        keys = spec if isinstance(spec, Mapping) else dict(zip(items, spec, strict=False))
        if not set(keys) <= set(items) or len(spec) > len(items):
            raise error(
                ValueError,
                f"onnx.export: expected dynamic_shapes for the arguments {list(items)}, got {spec!r}",
            )
        for key, item in items.items():
            yield from specs(item, keys.get(key))

    return {
        (i, axis): dim
        for i, (tensor, spec) in enumerate(specs(arguments, given))
        for axis, dim in _axes_of(spec, tensor, names[i])
    }


def batch_axes(tensors: list[Tensor]) -> Axes:
    """The first dimension of the first input, and of any other where it is as long."""
    sizes = [tuple(tensor.shape[:1]) for tensor in tensors]
    batch = next(filter(None, sizes), None)
    return {(i, 0): Dim("batch", _optional=True) for i, size in enumerate(sizes) if size == batch}
