"""One executor for each context, with a share of every batch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

from nbdl.base.errors import error
from nbdl.mx import executor
from nbdl.mx import ndarray as nd
from nbdl.mx.context import Context
from nbdl.mx.io import DataDesc


def _shares(size: int, loads: Sequence[float]) -> list[slice]:
    ends = [min(end, size) for end in accumulate(round(size * load / sum(loads)) for load in loads)]
    parts = [slice(start, end) for start, end in pairwise([0, *ends[:-1], size])]
    if any(part.start >= part.stop for part in parts):
        raise error(
            ValueError, f"Too many slices: a batch of {size} cannot be split over {len(loads)} contexts"
        )
    return parts


class DataParallelExecutorGroup:
    def __init__(
        self,
        symbol: Any,
        contexts: Sequence[Context],
        loads: Sequence[float],
        inputs: Sequence[DataDesc],
        requests: Mapping[str, str],
        param_names: Sequence[str],
        shared: DataParallelExecutorGroup | None,
    ) -> None:
        """It takes over those of `shared`'s parameters and auxiliary states that the symbol has."""
        self.param_names, self.aux_names = param_names, symbol.list_auxiliary_states()
        self.axes = {each.name: DataDesc.get_batch_axis(each.layout) for each in inputs}
        sizes = [each.shape[self.axes[each.name]] for each in inputs if self.axes[each.name] >= 0]
        if len(contexts) > 1 and len(set(sizes)) > 1:
            raise error(
                ValueError, f"all inputs need one batch size to be split over contexts, got {list(inputs)}"
            )
        self.batch_size = sizes[0]
        self.slices = _shares(self.batch_size, loads)
        self.execs = []
        for i, (ctx, part) in enumerate(zip(contexts, self.slices, strict=True)):
            shapes = {each.name: list(each.shape) for each in inputs}
            for name, axis in self.axes.items():
                if axis >= 0 and len(contexts) > 1:
                    shapes[name][axis] = part.stop - part.start
            kept = {} if shared is None else {name: shared.copies(name)[i] for name in shared.owned()}
            types = {each.name: each.dtype for each in inputs}
            self.execs.append(executor.allocated(symbol, ctx, requests, shapes, types, kept))
            for name in kept.keys() & self.owned():
                if not name.endswith("label"):  # a module for prediction has its label among its parameters
                    executor.expect_fit(name, kept[name], self.copies(name)[i])

    def owned(self) -> list[str]:
        return [*self.param_names, *self.aux_names]

    def copies(self, name: str) -> list[Any]:
        return [each._variables[name] for each in self.execs]

    @property
    def param_arrays(self) -> list[list[Any]]:
        return [self.copies(name) for name in self.param_names]

    @property
    def grad_arrays(self) -> list[list[Any]]:
        return [[each.grad for each in copies] for copies in self.param_arrays]

    @property
    def aux_arrays(self) -> list[list[Any]]:
        return [self.copies(name) for name in self.aux_names]

    def split(self, array: Any, axis: int) -> list[Any]:
        if len(self.execs) == 1 or axis < 0:
            return [array] * len(self.execs)
        return [array.slice_axis(axis, part.start, part.stop) for part in self.slices]

    def load(self, name: str, array: Any) -> None:
        for part, target in zip(self.split(array, self.axes[name]), self.copies(name), strict=True):
            target[:] = part

    def output_axes(self) -> list[int]:
        symbol = self.execs[0]._symbol
        return [DataDesc.get_batch_axis(each.attr("__layout__")) for each in symbol]


def merged(groups: Sequence[Sequence[Any]], axes: Sequence[int]) -> list[Any]:
    """Each group of parts, one from each context, as one array."""
    return [
        parts[0]
        if len(parts) == 1 or axis < 0
        else nd.concat(*[each.as_in_context(parts[0].context) for each in parts], dim=axis)
        for parts, axis in zip(groups, axes, strict=True)
    ]
