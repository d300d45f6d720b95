"""A compiled step's kernels, each with its time and the nodes that were fused into it."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from nbdl.core.engine import BACKWARD
from nbdl.diagnose.entries import Began, Taped
from nbdl.diagnose.journal import key_of
from nbdl.diagnose.snapshot.building import Place, place_of


class Kernel(TypedDict):
    kind: str
    ops: list[str]
    seconds: float
    """The mean for one step."""
    calls: int
    nodes: list[int]
    """The main one first."""


class Programs:
    """Those that one step ran. They are held weakly, with the memory that they work in."""

    def __init__(self, entries: Sequence[Any]) -> None:
        native = (each for each in entries if isinstance(each, Taped) and each.entry is not None)
        self._ran = [(weakref.ref(each.entry), each.places) for each in native]
        self.sites = (
            [
                key_of(site)
                for each in entries
                if isinstance(each, Taped)
                for form, (site, _) in zip(each.tape.forms, each.places, strict=False)
                if form.op is BACKWARD
            ]
            + [key_of(each.site) for each in entries if isinstance(each, Began)]
            if self._ran
            else []
        )
        """Of the step's backward passes."""

    def __bool__(self) -> bool:
        return bool(self._ran)

    def kernels(self, nodes: Mapping[Place, list[int]]) -> list[Kernel]:
        from nbdl.compiler.explain import origins_of

        found, turns = list[Kernel](), Counter[Place]()
        for reference, places in self._ran:
            if (entry := reference()) is None:
                continue
            at: list[int | None] = []
            for form, (site, scope) in zip(entry.tape.forms, places, strict=False):
                place = place_of(site, scope, form.op.name)
                same = nodes.get(place, [])
                at.append(same[turns[place] % len(same)] if same else None)
                turns[place] += 1
            kernels: dict[Any, Kernel] = {}
            for kernel, seconds in entry.program.timings():
                if kernel not in kernels:
                    kind, origins = origins_of(kernel)
                    ops = list(dict.fromkeys(origin.name for origin in origins))
                    fused = [node for origin in origins if (node := at[origin.step]) is not None]
                    kernels[kernel] = Kernel(
                        kind=kind, ops=ops, seconds=0, calls=0, nodes=list(dict.fromkeys(fused))
                    )
                kernels[kernel]["seconds"] += seconds / max(entry.runs, 1)
                kernels[kernel]["calls"] += 1
            found += kernels.values()
        return found
