"""CIFAR-10 and CIFAR-100. Their files are pickles, which are read as data: nothing in them is run."""

from __future__ import annotations

import gzip
import os
import shutil
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, ClassVar, NoReturn

import numpy as np

from nbdl.base.errors import error
from nbdl.formats import pickles
from nbdl.formats.files import DAMAGE, Refused, Unreadable, damaged, expect, replacing
from nbdl.formats.guard import Guard
from nbdl.formats.limits import most_unpacked
from nbdl.vision import _download
from nbdl.vision._download import Published
from nbdl.vision.datasets.vision import Transform, VisionDataset

_AGAIN = "delete the file and fetch it again"
_SHAPE = (3, 32, 32)
_CHUNK = 2**20


def _refuse(name: str) -> NoReturn:
    raise Refused(f"it names {name}, which is not plain data; nothing in the file was run")


def _read(path: Path, **readers: Callable[[Any], Any]) -> list[Any]:
    """The entries of these names, each through its reader."""
    try:
        with path.open("rb") as file:
            content = pickles.Reader(_refuse, Guard(file.tell), encoding="bytes").read(file)
        entries = {pickles.text_of(key): value for key, value in expect(content, "the whole", dict).items()}
        if missing := [key for key in readers if key not in entries]:
            raise Unreadable(f"expected the entries {missing}, got {list(entries)}")
        return [reader(entries[key]) for key, reader in readers.items()]
    except (Unreadable, *DAMAGE) as failure:
        problem = failure if isinstance(failure, Unreadable) else damaged(failure)
        raise error(RuntimeError, f"cannot read {path}: {problem}", _AGAIN) from None


def _names(names: Any) -> list[str]:
    return [pickles.text_of(name) for name in expect(names, "the classes", list, tuple)]


def _rows(rows: Any) -> np.ndarray:
    return expect(rows, "the images", np.ndarray)


def _labels(labels: Any) -> np.ndarray:
    if type(labels) in (list, tuple) and all(isinstance(each, int | np.integer) for each in labels):
        return np.array(labels, np.int64)
    if type(labels) is np.ndarray and labels.ndim == 1 and labels.dtype.kind in "iu":
        return labels
    raise Unreadable("expected labels that are whole numbers")


class _Unpacked:
    """An archive's bytes, up to the limit for its size."""

    def __init__(self, file: Any, most: int) -> None:
        self._file, self._most, self._given = file, most, 0

    def read(self, size: int) -> bytes:
        self.check(self._given + size)
        self._given += len(piece := self._file.read(size))
        return piece

    def check(self, size: int) -> None:
        if size > self._most:
            raise Unreadable(f"it unpacks to more than {self._most:,} bytes, the limit for its size")


class CIFAR10(VisionDataset):
    """50,000 training and 10,000 test photographs of 32x32 pixels, by Alex Krizhevsky (2009).

    `root` holds the folder of the "Python version", or its archive, which `download=True` fetches.
    `data` is a uint8 NumPy array of shape (N, 32, 32, 3), and `targets` is a list.
    """

    base_folder = "cifar-10-batches-py"
    filename = "cifar-10-python.tar.gz"
    url = f"https://www.cs.toronto.edu/~kriz/{filename}"
    _archive = Published(200_000_000, "md5", "c58f30108f718f92721af3b95e74349a")
    _train_files: ClassVar[tuple[str, ...]] = tuple(f"data_batch_{number}" for number in range(1, 6))
    _test_file, _meta_file = "test_batch", "batches.meta"
    _labels_key, _names_key = "labels", "label_names"

    def __init__(
        self,
        root: str | os.PathLike[str],
        train: bool = True,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        download: bool = False,
    ) -> None:
        super().__init__(os.path.expanduser(root), transform=transform, target_transform=target_transform)
        self.train = train
        folder = Path(self.root, self.base_folder)
        files = self._train_files if train else (self._test_file,)
        if missing := [name for name in (*files, self._meta_file) if not (folder / name).is_file()]:
            archive = Path(self.root, self.filename)
            if not archive.is_file():
                if not download:
                    message = f"{type(self).__name__}: found neither {folder / missing[0]} nor {archive}"
                    raise error(RuntimeError, message, "pass download=True, or the folder that holds one")
                _download.download([self.url], archive, self._archive)
            self._unpack(archive, folder)
        (self.classes,) = _read(folder / self._meta_file, **{self._names_key: _names})
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}
        rows, labels = zip(*(self._batch(folder / name) for name in files), strict=True)
        self.data: Any = np.concatenate(rows).reshape(-1, *_SHAPE).transpose(0, 2, 3, 1)
        self.targets: Any = np.concatenate(labels).tolist()

    def _unpack(self, archive: Path, folder: Path) -> None:
        """Only the files that are expected are written, so the archive has no say in any path."""
        import tarfile

        names = (*self._train_files, self._test_file, self._meta_file)
        wanted = {f"{self.base_folder}/{name}": folder / name for name in names}
        folder.mkdir(exist_ok=True)
        try:
            # No file appears before gzip has checked its sum, which is at the very end.
            with ExitStack() as stack:
                file: Any = stack.enter_context(archive.open("rb"))
                # The name says nothing: browsers unpack a file and leave ".gz" on it.
                file = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
                stream: Any = _Unpacked(file, most_unpacked(archive.stat().st_size))
                members = stack.enter_context(tarfile.open(fileobj=stream, mode="r|"))
                for member in members:
                    stream.check(member.size)
                    if member.isfile() and (path := wanted.pop(member.name.removeprefix("./"), None)):
                        source: Any = members.extractfile(member)
                        with stack.enter_context(replacing(path)).open("wb") as draft:
                            shutil.copyfileobj(source, draft)
                while stream.read(_CHUNK):
                    pass
        except (tarfile.TarError, gzip.BadGzipFile, zlib.error, Unreadable, *DAMAGE) as failure:
            raise error(RuntimeError, f"cannot unpack {archive}: {failure}", _AGAIN) from None
        if wanted:
            raise error(RuntimeError, f"{archive} lacks {', '.join(wanted)}", _AGAIN)

    def _batch(self, path: Path) -> tuple[np.ndarray, np.ndarray]:
        rows, labels = _read(path, data=_rows, **{self._labels_key: _labels})
        if rows.dtype != np.uint8 or rows.shape != (labels.size, np.prod(_SHAPE)):
            message = f"{path}: expected {labels.size} rows of 3072 bytes, got {rows.dtype} {rows.shape}"
            raise error(RuntimeError, message, _AGAIN)
        if not np.isin(labels, range(len(self.classes))).all():
            raise error(RuntimeError, f"{path}: expected labels from 0 to {len(self.classes) - 1}", _AGAIN)
        return rows, labels

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        from PIL import Image

        return self._sample(Image.fromarray(self.data[index]), self.targets[index])

    def __len__(self) -> int:
        return len(self.data)


class CIFAR100(CIFAR10):
    """As `CIFAR10`, with 100 classes."""

    base_folder = "cifar-100-python"
    filename = "cifar-100-python.tar.gz"
    url = f"https://www.cs.toronto.edu/~kriz/{filename}"
    _archive = Published(200_000_000, "md5", "eb9058c3a382ffc7106e4002c42a8d85")
    _train_files = ("train",)
    _test_file, _meta_file = "test", "meta"
    _labels_key, _names_key = "fine_labels", "fine_label_names"
