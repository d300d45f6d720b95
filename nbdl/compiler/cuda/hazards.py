"""Which kernels each has to wait for.

The graph has the stores to one array in a line, as those of `cat` are. Here what touches only another part of
the array passes them, so that they can run side by side.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from nbdl.compiler.fusion import Kernel
from nbdl.compiler.graph import Node, Role
from nbdl.ops.spec import Spec

MOST_PASSED = 8


def _band(spec: Spec, period: int) -> range | None:
    """The remainders of the walk's offsets when they are divided by `period`, unless those wrap around."""
    reaches = [
        (size - 1) * step for size, step in zip(spec.shape, spec.strides, strict=True) if step % period
    ]
    start, end = (spec.offset % period + sum(bound(reach, 0) for reach in reaches) for bound in (min, max))
    return range(start, end + 1) if start >= 0 and end < period else None


def are_apart(a: Spec, b: Spec) -> bool:
    """True only if the two walks share no element."""
    for period in {1 << 62, *(abs(step) for step in a.strides + b.strides if step)}:
        one, other = _band(a, period), _band(b, period)
        if one and other and (one.stop <= other.start or other.stop <= one.start):
            return True
    return False


def _reads(node: Node) -> Iterator[tuple[Node, Spec | None]]:
    """Each operand, with the elements that are read if those are known."""
    for i, (source, spec) in enumerate(node.operands):
        yield source, None if node.role is Role.LOOP or (node.role is Role.GATHER and not i) else spec


def _passing(node: Node, spec: Spec | None) -> tuple[Node, list[Node]]:
    """The latest of the node's stores that `spec` may meet, and those after it."""
    passed: list[Node] = []
    while (
        spec is not None and node.role is Role.STORE and node.into is not None and len(passed) < MOST_PASSED
    ):
        where, picks, _ = node.attrs
        if picks or not are_apart(spec, where):
            break
        passed.append(node)
        node = node.into
    return node, passed


def needs(kernels: Sequence[Kernel]) -> dict[Kernel, list[Kernel]]:
    maker = {node: kernel for kernel in kernels for node in kernel.members}
    overtaken: dict[Node, list[Node]] = {}
    """For a store, the earlier ones that may not have run when it has."""

    def before(node: Node) -> Iterator[Node]:
        yield from (_passing(source, spec)[0] for source, spec in _reads(node))
        if node.into is not None:
            plain = node.role is Role.STORE and not node.attrs[1]
            latest, passed = _passing(node.into, node.attrs[0] if plain else None)
            overtaken[node] = passed
            yield latest
            # What had to read the array before one of those stores may have to before this one too.
            for reader in (reader for each in passed for reader in each.after):
                specs = [spec for source, spec in _reads(reader) if source.home is node.home]
                if not specs or not all(spec and are_apart(spec, node.attrs[0]) for spec in specs):
                    yield reader
        yield from node.after

    found = {}
    for kernel in kernels:
        nodes = [each for node in kernel.members for each in before(node)]
        nodes += [each for node in nodes for each in overtaken.get(node, ())]
        found[kernel] = [
            other
            for other in dict.fromkeys(map(maker.get, nodes))
            if other is not None and other is not kernel
        ]
    return found
