"""Batches of sequences that differ in length: padded, or packed so that an RNN skips the padding."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from nbdl import core
from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.core.tensors import expect_tensor
from nbdl.nn.functional import pad
from nbdl.nn.functional._arguments import expect_one_of

__all__ = [
    "PackedSequence",
    "invert_permutation",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
    "unpack_sequence",
    "unpad_sequence",
]


class _Fields(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


class PackedSequence(_Fields):
    """The first step of every sequence, longest first, then the second step of those that have one, etc."""

    __slots__ = ()

    def __new__(
        cls, data: Any, batch_sizes: Any = None, sorted_indices: Any = None, unsorted_indices: Any = None
    ) -> Self:
        if batch_sizes is None:
            data, batch_sizes = data
        if unsorted_indices is None:
            unsorted_indices = invert_permutation(sorted_indices)
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """`batch_sizes` stays on the CPU."""
        data = self.data.to(*args, **kwargs)
        order, back = (None if each is None else each.to(data.device) for each in self[2:])
        return self._replace(data=data, sorted_indices=order, unsorted_indices=back)

    def cuda(self, device: Any = None) -> Self:
        return self.to(self.data.cuda(device))

    @property
    def is_cuda(self) -> bool:
        return self.data.is_cuda

    def cpu(self) -> Self:
        return self.to("cpu")

    def float(self) -> Self:
        return self.to(core.float32)

    def double(self) -> Self:
        return self.to(core.float64)

    def long(self) -> Self:
        return self.to(core.int64)


def invert_permutation(permutation: Tensor | None) -> Tensor | None:
    if permutation is None:
        return None
    return core.zeros_like(permutation).scatter(
        0, permutation, core.arange(len(permutation), device=permutation.device)
    )


def pack_padded_sequence(
    input: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Pack (steps, batch, ...). The lengths are read, since they decide the result's shape."""
    name = "pack_padded_sequence"
    counts = np.array(lengths.tolist() if isinstance(lengths, Tensor) else list(map(int, lengths)), np.int64)
    shape = expect_tensor(name, input)._data.shape
    if len(shape) < 2 or not counts.size or counts.shape != (shape[not batch_first],):
        raise error(
            RuntimeError,
            f"{name}: expected one length for each sequence in dimension {int(not batch_first)} of {shape}, "
            f"got lengths of shape {counts.shape}",
            "check batch_first",
        )
    if counts.min() < 1 or counts.max() > shape[batch_first]:
        wanted = f"lengths from 1 to {shape[batch_first]}"
        raise error(
            RuntimeError, f"{name}: expected {wanted}, got some from {counts.min()} to {counts.max()}"
        )
    if enforce_sorted and (np.diff(counts) > 0).any():
        raise error(
            RuntimeError, f"{name}: expected the longest sequences first", "pass enforce_sorted=False"
        )
    order = np.argsort(-counts, stable=True)
    present = np.arange(counts.max())[:, None] < counts[order]
    steps, ranks = np.nonzero(present)
    places = core.tensor(steps, device=input.device), core.tensor(order[ranks], device=input.device)
    data, batch_sizes = (
        input[places[::-1] if batch_first else places],
        core.tensor(present.sum(1), device="cpu"),
    )
    if enforce_sorted:
        return PackedSequence(data, batch_sizes)
    return PackedSequence(
        data,
        batch_sizes,
        core.tensor(order, device=input.device),
        core.tensor(np.argsort(order), device=input.device),
    )


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The sequences as (steps, batch, ...), in the order that they were packed from, and their lengths."""
    if not isinstance(sequence, PackedSequence):
        raise error(
            TypeError, f"pad_packed_sequence: expected a PackedSequence, got {type(sequence).__name__}"
        )
    data, sizes, back = sequence.data, np.array(sequence.batch_sizes.tolist()), sequence.unsorted_indices
    if total_length is not None and total_length < len(sizes):
        message = f"pad_packed_sequence: expected a total_length of at least {len(sizes)}, got {total_length}"
        raise error(ValueError, message)
    present = np.arange(sizes[0]) < np.pad(sizes, (0, (total_length or len(sizes)) - len(sizes)))[:, None]
    # Every place that a sequence lacks reads one more row, which holds the padding.
    rows = np.where(present, present.cumsum().reshape(present.shape) - 1, len(data))
    places, lengths = core.tensor(rows, device=data.device), core.tensor(present.sum(0), device="cpu")
    if back is not None:
        places, lengths = places[:, back], lengths[back.cpu()]
    filled = pad(data, (0, 0) * (data.ndim - 1) + (0, 1), value=padding_value)
    return filled[places.T if batch_first else places], lengths


def pad_sequence(
    sequences: Tensor | Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stack sequences of (steps, ...) as (most steps, batch, ...)."""
    expect_one_of("pad_sequence", "padding_side", padding_side, ("left", "right"), RuntimeError)
    listed = [expect_tensor("pad_sequence", each) for each in sequences]
    if not listed:
        raise error(RuntimeError, "pad_sequence: expected at least one sequence")
    longest, rows = max(map(len, listed)), []
    for each in listed:
        ends = (0, longest - len(each)) if padding_side == "right" else (longest - len(each), 0)
        rows.append(pad(each.to(listed[0].dtype), (0, 0) * (each.ndim - 1) + ends, value=padding_value))
    return core.stack(rows, 0 if batch_first else 1)


def unpad_sequence(padded_sequences: Tensor, lengths: Tensor, batch_first: bool = False) -> list[Tensor]:
    rows = padded_sequences.unbind(0 if batch_first else 1)
    return [row[: int(length)].clone() for row, length in zip(rows, lengths, strict=True)]


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    return pack_padded_sequence(pad_sequence(sequences), list(map(len, sequences)), False, enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
