"""What errors, the doctor and the inspector need of the layers and arrays of a front such as `nbdl.mx`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from nbdl.base.sites import RawSite


class ForeignArray:
    """An array that holds one of the runtime's tensors."""

    __slots__ = ()
    _tensor: Any

    def _history(self) -> tuple[Any, Any]:
        """The tensor to draw, and None or a function that retells its ancestry in the front's own ops."""
        return self._tensor, None


class _Computed:
    """A property that gives way to an attribute of the same name, which a user's subclass may have."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self._compute = compute

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else self._compute(instance)


class ForeignLayer:
    """It appears in scopes, and answers the questions that tools ask of a module."""

    training = True
    _built_in = False
    _made: RawSite | None = None
    _made_by: tuple[RawSite, ...] = ()
    _copied_at = _mode_at = None

    def _members(self) -> Iterator[tuple[str, ForeignLayer]]:
        """The layers directly inside it, by name."""
        return iter(())

    def _tensors(self) -> Iterator[tuple[str, Any, bool]]:
        """Its own tensors by name, each with whether it can be trained."""
        return iter(())

    _parameters = _Computed(lambda self: {name: each for name, each, learns in self._tensors() if learns})
    _buffers = _Computed(lambda self: {name: each for name, each, learns in self._tensors() if not learns})
    _modules = _Computed(lambda self: dict(self._members()))
    _plain_at = _Computed(lambda self: {})

    def extra_repr(self) -> str:
        """The settings that its repr shows."""
        return ""

    def named_modules(self, prefix: str = "") -> Iterator[tuple[str, Any]]:
        yield prefix, self
        for name, member in self._members():
            yield from member.named_modules(f"{prefix}.{name}" if prefix else name)

    def named_parameters(self) -> Iterator[tuple[str, Any]]:
        for path, layer in self.named_modules():
            yield from (
                (f"{path}.{n}" if path else n, each) for n, each, learns in layer._tensors() if learns
            )

    def modules(self) -> Iterator[Any]:
        return (layer for _, layer in self.named_modules())

    def parameters(self) -> Iterator[Any]:
        return (each for _, each in self.named_parameters())

    def buffers(self) -> Iterator[Any]:
        return (each for _, layer in self.named_modules() for each in layer._buffers.values())


def unwrapped(value: Any) -> Any:
    """The tensor of a front's array, and anything else as it is. It runs no code of a proxy's."""
    return value._tensor if issubclass(type(value), ForeignArray) and "_source" not in vars(value) else value
