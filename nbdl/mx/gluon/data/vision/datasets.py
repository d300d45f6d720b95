"""The usual image datasets. A sample is a uint8 image of (height, width, channels), and an int32 label."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np

from nbdl.mx import image
from nbdl.mx import ndarray as nd
from nbdl.mx._modes import modes
from nbdl.mx.base import explain_missing, left_out
from nbdl.mx.gluon.data.dataset import Dataset
from nbdl.mx.ndarray._making import made_from

__all__ = ["CIFAR10", "CIFAR100", "MNIST", "FashionMNIST", "ImageFolderDataset"]


def _folder(root: str | None, name: str) -> str:
    return os.path.expanduser(
        root or os.path.join(os.environ.get("MXNET_HOME", "~/.mxnet"), "datasets", name)
    )


class _Downloaded(Dataset):
    """Read from `root`, where the files are fetched to if they are not there."""

    _name: str
    _source: str

    def __init__(self, root: str | None = None, train: bool = True, transform: Any = None) -> None:
        images, labels = self._read(_folder(root, self._name), train)
        self._data = made_from(
            modes.array_class or nd.NDArray, images.reshape(*images.shape[:3], -1), None, "uint8"
        )
        self._label, self._transform = np.asarray(labels, np.int32), transform

    def _read(self, root: str, train: bool) -> tuple[np.ndarray, Any]:
        from nbdl.vision import datasets

        kind = getattr(datasets, self._source)
        try:
            found = kind(root, train)
        except RuntimeError:
            found = kind(root, train, download=True)
        return np.asarray(found.data), found.targets

    def __len__(self) -> int:
        return len(self._label)

    def __getitem__(self, idx: Any) -> Any:
        sample = self._data[idx], self._label[idx]
        return sample if self._transform is None else self._transform(*sample)


class MNIST(_Downloaded):
    _name, _source = "mnist", "MNIST"


class FashionMNIST(_Downloaded):
    _name, _source = "fashion-mnist", "FashionMNIST"


class CIFAR10(_Downloaded):
    _name, _source = "cifar10", "CIFAR10"


class CIFAR100(_Downloaded):
    _name, _source = "cifar100", "CIFAR100"

    def __init__(self, root: str | None = None, fine_label: bool = False, *args: Any, **kwargs: Any) -> None:
        if not fine_label:
            raise left_out("CIFAR100's 20 coarse labels", "pass fine_label=True for the 100 classes")
        super().__init__(root, *args, **kwargs)


class ImageFolderDataset(Dataset):
    """One folder of images for each class. `synsets` has their names."""

    def __init__(self, root: str, flag: int = 1, transform: Any = None) -> None:
        from nbdl.vision.datasets.folder import _hidden

        listed = sorted(Path(root).expanduser().iterdir())
        folders = [each for each in listed if each.is_dir() and not _hidden(each.name)]
        self.synsets, self._flag, self._transform = [each.name for each in folders], flag, transform
        self.items = [
            (str(path), label)
            for label, folder in enumerate(folders)
            for path in sorted(folder.iterdir())
            if path.suffix.lower() in (".jpg", ".jpeg", ".png") and not _hidden(path.name)
        ]

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, idx: int) -> Any:
        path, label = self.items[idx]
        sample = image.imread(path, self._flag), label
        return sample if self._transform is None else self._transform(*sample)


explain_missing(__name__, ImageRecordDataset="RecordIO")
