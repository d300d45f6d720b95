"""Iterators over batches, as Module takes them."""

from __future__ import annotations

import math
import warnings
from collections import namedtuple
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from nbdl.base.errors import error
from nbdl.formats.files import printable
from nbdl.mx import ndarray as nd
from nbdl.mx.base import MXNetError, explain_missing, listed

__all__ = [
    "CSVIter",
    "DataBatch",
    "DataDesc",
    "DataIter",
    "MNISTIter",
    "NDArrayIter",
    "PrefetchingIter",
    "ResizeIter",
]


class DataDesc(namedtuple("DataDesc", ["name", "shape"])):
    """An input's name and shape, as a pair, with its dtype and layout beside them."""

    dtype: Any
    layout: str | None

    def __new__(cls, name: str, shape: Any, dtype: Any = np.float32, layout: str | None = "NCHW") -> Self:
        self = super().__new__(cls, name, shape)
        self.dtype, self.layout = dtype, layout
        return self

    def __repr__(self) -> str:
        return f"DataDesc[{self.name},{self.shape},{self.dtype},{self.layout}]"

    @staticmethod
    def get_batch_axis(layout: str | None) -> int:
        return 0 if layout is None else layout.find("N")


class DataBatch:
    """Lists of inputs and labels. The last `pad` samples only fill the batch."""

    def __init__(
        self,
        data: Any,
        label: Any = None,
        pad: int | None = None,
        index: Any = None,
        bucket_key: Any = None,
        provide_data: Any = None,
        provide_label: Any = None,
    ) -> None:
        for name, arrays in (("data", data), ("label", label)):
            if not isinstance(arrays, list | tuple | None):
                raise error(
                    TypeError, f"a batch's {name} has to be a list of NDArrays", f"write {name}=[array]"
                )
        self.data, self.label, self.pad, self.index, self.bucket_key = data, label, pad, index, bucket_key
        self.provide_data, self.provide_label = provide_data, provide_label

    def __str__(self) -> str:
        data, label = (
            [each.shape for each in arrays] if arrays else None for arrays in (self.data, self.label)
        )
        return f"DataBatch: data shapes: {data} label shapes: {label}"


class DataIter:
    """Subclasses write `next` and `reset`, and have `provide_data` and `provide_label`."""

    def __init__(self, batch_size: int = 0) -> None:
        self.batch_size = batch_size

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> DataBatch:
        return self.next()

    def next(self) -> DataBatch:
        if not self.iter_next():
            raise StopIteration
        return DataBatch(self.getdata(), self.getlabel(), self.getpad(), self.getindex())

    def reset(self) -> None:
        """Start again."""

    def iter_next(self) -> Any:
        """Move on, and say whether there is a batch."""

    def getdata(self) -> Any:
        """The batch's inputs."""

    def getlabel(self) -> Any:
        """Its labels."""

    def getindex(self) -> Any:
        """Where its samples are from."""

    def getpad(self) -> Any:
        """How many of them only fill it."""


def _named(given: Any, name: str) -> list[tuple[str, Any]]:
    if isinstance(given, Mapping):
        pairs = sorted(given.items(), key=lambda pair: pair[0])
    else:
        arrays = [given] if isinstance(given, tuple) else listed(given)
        pairs = [(name if len(arrays) == 1 else f"_{i}_{name}", each) for i, each in enumerate(arrays)]
    return [(key, each if isinstance(each, nd.NDArray) else nd.array(each)) for key, each in pairs]


class NDArrayIter(DataIter):
    """Batches of arrays in memory. A short last one is filled from the start, dropped, or carried over."""

    def __init__(
        self,
        data: Any,
        label: Any = None,
        batch_size: int = 1,
        shuffle: bool = False,
        last_batch_handle: str = "pad",
        data_name: str = "data",
        label_name: str = "softmax_label",
        layout: str = "NCHW",
    ) -> None:
        super().__init__(batch_size)
        if last_batch_handle not in ("pad", "discard", "roll_over"):
            raise error(
                ValueError, f"last_batch_handle is 'pad', 'discard' or 'roll_over', got {last_batch_handle!r}"
            )
        self.data, self.label = _named(data, data_name), _named(label, label_name)
        lengths = {name: len(array) for name, array in self.data + self.label}
        if len(set(lengths.values())) != 1 or batch_size < 1:
            raise error(
                ValueError,
                f"expected arrays of one length and a batch_size above 0, got {lengths}, {batch_size}",
            )
        self.shuffle, self.last_batch_handle, self.layout = shuffle, last_batch_handle, layout
        self.num_data = len(self.data[0][1])
        self.idx, self._order = np.arange(self.num_data), np.arange(self.num_data)
        self._rows = self._kept = self.idx[:0]
        self._next = self._pad = 0
        self.reset()

    def _described(self, arrays: Sequence[tuple[str, Any]]) -> list[DataDesc]:
        return [
            DataDesc(name, (self.batch_size, *each.shape[1:]), each.dtype, self.layout)
            for name, each in arrays
        ]

    @property
    def provide_data(self) -> list[DataDesc]:
        return self._described(self.data)

    @property
    def provide_label(self) -> list[DataDesc]:
        return self._described(self.label)

    def reset(self) -> None:
        if self.shuffle:
            np.random.shuffle(self.idx)
            self._order = self._order[self.idx]  # as MXNet does, so that NumPy's seed gives its batches
        self._next = -len(self._kept)

    def hard_reset(self) -> None:
        self._kept = self._kept[:0]
        self.reset()

    def iter_next(self) -> bool:
        start, self._next = self._next, self._next + self.batch_size
        if start >= self.num_data:
            return False
        rows = np.concatenate([self._kept, self._order[max(start, 0) : self._next]])
        short, self._pad, self._kept = self.batch_size - len(rows), len(self._kept), rows[:0]
        if short and self.last_batch_handle != "pad":
            self._kept = rows if self.last_batch_handle == "roll_over" else rows[:0]
            return False
        self._rows = np.concatenate([rows, np.resize(self._order, short)]) if short else rows
        self._pad += short
        return True

    def getdata(self) -> list[Any]:
        return [array[self._rows] for _, array in self.data]

    def getlabel(self) -> list[Any]:
        return [array[self._rows] for _, array in self.label]

    def getpad(self) -> int:
        return self._pad


def _read_csv(path: str, shape: Sequence[int]) -> np.ndarray:
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # about an empty file
            # savetxt's header starts with "# ". A bare "#" would drop rows that start with #N/A.
            rows = np.loadtxt(path, delimiter=",", comments="# ", ndmin=2, encoding="utf-8-sig")
    except ValueError as failure:
        problem = printable(str(failure).partition("; use `usecols`")[0])
    else:
        if len(rows) and rows.shape[1] == math.prod(shape):
            return rows.reshape(-1, *shape)
        problem = f"expected lines of {math.prod(shape)} numbers for the shape {tuple(shape)}, got "
        problem += str(rows.shape[1]) if len(rows) else "no line"
    raise error(MXNetError, f"cannot read {path}: {problem}")


def _check_pair(data: str, samples: int, label: str | None, labels: int) -> None:
    if samples != labels:
        raise error(MXNetError, f"{data} has {samples} samples, but {label} has {labels} labels")


class CSVIter(NDArrayIter):
    """Reads a file of numbers, one sample a line, into memory."""

    def __init__(
        self,
        data_csv: str,
        data_shape: Sequence[int],
        batch_size: int,
        label_csv: str | None = None,
        label_shape: Sequence[int] = (1,),
        dtype: Any = None,
        **names: Any,
    ) -> None:
        def read(path: str, shape: Sequence[int], dtype: Any) -> Any:
            return nd.array(_read_csv(path, shape), dtype=dtype)

        data = read(data_csv, data_shape, dtype)
        label = nd.zeros(len(data)) if label_csv is None else read(label_csv, label_shape, None)
        _check_pair(data_csv, len(data), label_csv, len(label))
        super().__init__(
            data, label.reshape(-1) if math.prod(label_shape) == 1 else label, batch_size, **names
        )


class MNISTIter(NDArrayIter):
    """Reads MNIST's two files, and scales the pixels to below 1."""

    def __init__(
        self,
        image: str = "./train-images-idx3-ubyte",
        label: str = "./train-labels-idx1-ubyte",
        batch_size: int = 128,
        shuffle: bool = True,
        flat: bool = False,
        seed: int = 0,
        silent: bool = False,
        num_parts: int = 1,
        part_index: int = 0,
        data_shape: Any = None,
        input_shape: Any = None,
        **names: Any,
    ) -> None:
        from nbdl.vision.datasets._idx import read_idx

        images, labels = read_idx(Path(image), (28, 28)), read_idx(Path(label), ())
        _check_pair(image, len(images), label, len(labels))
        rows = np.array_split(np.arange(len(labels)), num_parts)[part_index]
        rows = np.random.default_rng(seed).permutation(rows) if shuffle else rows
        pixels = images[rows].reshape(-1, *((784,) if flat else (1, 28, 28))) / np.float32(256)
        super().__init__(pixels, labels[rows], batch_size, False, "discard", **names)


class ResizeIter(DataIter):
    """Gives `size` batches an epoch, starting the other iterator again when it ends."""

    def __init__(self, data_iter: Any, size: int, reset_internal: bool = True) -> None:
        super().__init__(data_iter.batch_size)
        self.data_iter, self.size, self.reset_internal, self.cur = data_iter, size, reset_internal, 0
        self.provide_data, self.provide_label = data_iter.provide_data, data_iter.provide_label

    def reset(self) -> None:
        self.cur = 0
        if self.reset_internal:
            self.data_iter.reset()

    def next(self) -> DataBatch:
        if self.cur == self.size:
            raise StopIteration
        self.cur += 1
        try:
            return self.data_iter.next()
        except StopIteration:
            self.data_iter.reset()
            return self.data_iter.next()


class PrefetchingIter(DataIter):
    """Joins several iterators' batches. It fetches each when it is asked for."""

    def __init__(self, iters: Any, rename_data: Any = None, rename_label: Any = None) -> None:
        self.iters = listed(iters)
        self.provide_data, self.provide_label = (
            [
                DataDesc(renamed[i][name] if renamed else name, shape)
                for i, each in enumerate(self.iters)
                for name, shape in getattr(each, provided)
            ]
            for provided, renamed in (("provide_data", rename_data), ("provide_label", rename_label))
        )
        super().__init__(self.provide_data[0].shape[0])

    def reset(self) -> None:
        for each in self.iters:
            each.reset()

    def next(self) -> DataBatch:
        batches = [each.next() for each in self.iters]
        data, label = (
            [a for each in batches for a in getattr(each, part) or ()] for part in ("data", "label")
        )
        return DataBatch(data, label, batches[0].pad, batches[0].index)


explain_missing(
    __name__, ImageRecordIter="RecordIO", ImageDetRecordIter="RecordIO", LibSVMIter="sparse storage"
)
