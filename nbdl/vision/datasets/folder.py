"""Datasets kept as one folder of files for each class."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from nbdl.base.errors import error, warn
from nbdl.vision._files import missing
from nbdl.vision.datasets._loading import default_loader, pil_loader
from nbdl.vision.datasets.vision import Transform, VisionDataset

__all__ = [
    "IMG_EXTENSIONS",
    "DatasetFolder",
    "ImageFolder",
    "default_loader",
    "find_classes",
    "has_file_allowed_extension",
    "is_image_file",
    "make_dataset",
    "pil_loader",
]

IMG_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")

Folder = str | os.PathLike[str]

_OTHER_IMAGES = (".avif", ".gif", ".heic", ".heif", ".jfif", ".jp2", ".jpe", ".jxl")
_LEFT_BY_TOOLS = {
    "__MACOSX",
    "__pycache__",
    "@eaDir",
    "$RECYCLE.BIN",
    "System Volume Information",
    "lost+found",
}
_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}

_labels_read: dict[Path, dict[str, int]] = {}
"""By the folder of a training, validation or test set."""


def has_file_allowed_extension(filename: str, extensions: str | Sequence[str]) -> bool:
    """Upper and lower case count as the same."""
    endings = [extensions] if isinstance(extensions, str) else extensions
    return filename.lower().endswith(tuple(map(str.lower, endings)))


def is_image_file(filename: str) -> bool:
    return has_file_allowed_extension(filename, IMG_EXTENSIONS)


def _hidden(name: str) -> bool:
    return name.startswith(".") or name in _LEFT_BY_TOOLS


def find_classes(directory: Folder) -> tuple[list[str], dict[str, int]]:
    """The names of the folders in `directory`, sorted, and the label of each."""
    if not os.path.exists(directory):
        raise missing("folder", directory)
    with os.scandir(directory) as entries:
        visible = [entry.name for entry in entries if not _hidden(entry.name)]
    paths = {name: os.path.join(directory, name) for name in sorted(visible)}
    for path in paths.values():
        if not os.path.exists(path):
            warn(f"{path} is a broken link. If it was a class, the labels after it have moved down by one")
    names = [name for name, path in paths.items() if os.path.isdir(path)]
    if not names:
        message = f"expected one folder for each class in {directory}, and found no folder"
        raise error(FileNotFoundError, message, "pass the folder above the classes: root/cat/1.png")
    return names, {name: label for label, name in enumerate(names)}


def _unlistable(failure: OSError) -> None:
    if not isinstance(failure, FileNotFoundError):
        raise failure


def _files_under(root: str, top: str) -> Iterator[str]:
    """Links are followed, except back into a folder that the walk is inside, which would repeat its files."""
    listed = {}
    inside = {top: [Path(root).resolve(), Path(top).resolve()]}
    for folder, inner, names in os.walk(top, onerror=_unlistable, followlinks=True):
        above = inside.pop(folder)
        places = {name: Path(folder, name).resolve() for name in inner if not _hidden(name)}
        inner[:] = [name for name, place in places.items() if not any(a.is_relative_to(place) for a in above)]
        inside |= {os.path.join(folder, name): [*above, places[name]] for name in inner}
        listed[folder] = sorted(name for name in names if not _hidden(name))
    return (os.path.join(folder, name) for folder in sorted(listed) for name in listed[folder])


def make_dataset(
    directory: Folder,
    class_to_idx: dict[str, int] | None = None,
    extensions: str | Sequence[str] | None = None,
    is_valid_file: Callable[[str], bool] | None = None,
    allow_empty: bool = False,
) -> list[tuple[str, int]]:
    """The path and label of each file, at any depth, that has one of `extensions` or is valid."""
    if (extensions is None) == (is_valid_file is None):
        raise error(ValueError, "expected exactly one of extensions and is_valid_file")
    directory = os.path.expanduser(directory)
    labels = find_classes(directory)[1] if class_to_idx is None else class_to_idx
    if not labels:
        raise error(ValueError, "expected at least one class in class_to_idx")
    accepts = is_valid_file or (lambda path: has_file_allowed_extension(path, extensions or ()))
    files = {name: [*_files_under(directory, os.path.join(directory, name))] for name in sorted(labels)}
    found = {name: [*filter(accepts, paths)] for name, paths in files.items()}
    if extensions == IMG_EXTENSIONS:
        _tell_of_other_images([path for paths in files.values() for path in paths])
    if not allow_empty and (empty := [name for name, paths in found.items() if not paths]):
        kind = "valid file" if extensions is None else f"file that ends in {extensions}"
        message = f"found no {kind} for the classes {', '.join(empty)} in {directory}"
        raise error(FileNotFoundError, message, "remove those folders, or pass allow_empty=True")
    return [(path, labels[name]) for name, paths in found.items() for path in paths]


def _tell_of_other_images(paths: list[str]) -> None:
    if others := [path for path in paths if path.lower().endswith(_OTHER_IMAGES)]:
        warn(
            f"{len(others)} image(s) are left out for their extension, such as {others[0]}: "
            "convert them, or choose the files with is_valid_file="
        )


def _check_labels(root: Path, labels: dict[str, int], samples: Sequence[Any]) -> None:
    """Two mistakes that raise nothing, and only spoil the accuracy."""
    if {name.lower() for name in labels} <= _SPLITS and len(labels) > 1:
        if all(len(Path(path).relative_to(root).parts) > 2 for path, _ in samples[:1]):
            warn(f"the classes in {root} are {', '.join(labels)}, which look like splits: pass one of those")
    elif root.name.lower() in _SPLITS:
        _labels_read[place := root.absolute()] = labels
        for other, theirs in _labels_read.items():
            moved = [name for name in labels if theirs.get(name, labels[name]) != labels[name]]
            if moved and other.parent == place.parent:
                warn(
                    f"{moved[0]!r} has the label {labels[moved[0]]} in {root} and {theirs[moved[0]]} "
                    f"in {other}, since only one has {', '.join(sorted(labels.keys() ^ theirs.keys()))}: "
                    "give both the same folders, with allow_empty=True if one has no files"
                )


class DatasetFolder(VisionDataset):
    """A sample is `loader(path)` and the label of the folder in `root` that the file is under."""

    def __init__(
        self,
        root: Folder,
        loader: Callable[[str], Any],
        extensions: Sequence[str] | None = None,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.loader, self.extensions = loader, extensions
        self.classes, self.class_to_idx = self.find_classes(os.path.expanduser(root))
        self.samples = self.make_dataset(self.root, self.class_to_idx, extensions, is_valid_file, allow_empty)
        self.targets = [label for _, label in self.samples]
        if type(self).find_classes is DatasetFolder.find_classes and self.make_dataset is make_dataset:
            _check_labels(Path(root).expanduser(), self.class_to_idx, self.samples)

    make_dataset = staticmethod(make_dataset)

    def find_classes(self, directory: Folder) -> tuple[list[str], dict[str, int]]:
        return find_classes(directory)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        path, label = self.samples[index]
        return self._sample(self.loader(path), label)

    def __len__(self) -> int:
        return len(self.samples)

    def _describe(self, index: int) -> str:
        return f"{type(self).__name__}[{index}] ({self.samples[index][0]})"


class ImageFolder(DatasetFolder):
    """Images arranged as `root/cat/1.png`, `root/dog/a.jpg` and so on. Each is loaded as RGB."""

    def __init__(
        self,
        root: Folder,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        loader: Callable[[str], Any] = default_loader,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> None:
        extensions = None if is_valid_file else IMG_EXTENSIONS
        super().__init__(root, loader, extensions, transform, target_transform, is_valid_file, allow_empty)
        self.imgs = self.samples
