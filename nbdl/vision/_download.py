"""Fetches a file. It appears under its name only once it is whole and verified."""

from __future__ import annotations

import gzip
import hashlib
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from nbdl.base.errors import error
from nbdl.base.room import MAKE_ROOM, is_full_disk
from nbdl.formats.files import replacing

_TIMEOUT_SECONDS = 30
_CHUNK = 2**16


class Resource(NamedTuple):
    """A file's unpacked size and SHA-256. Mirrors compress the same data to different bytes."""

    size: int
    sha256: str

    def verify(self, path: Path) -> None:
        with gzip.open(path) as file:
            digest = hashlib.sha256(file.read(self.size + 1)).hexdigest()
        if digest != self.sha256:
            raise ValueError(f"expected the SHA-256 checksum {self.sha256}, got {digest}")


class Published(NamedTuple):
    """A bound on a file's size, and the start of the checksum that its publisher gives for it as it is."""

    size: int
    algorithm: str
    digest: str

    def verify(self, path: Path) -> None:
        with path.open("rb") as file:
            found = hashlib.file_digest(file, lambda: hashlib.new(self.algorithm, usedforsecurity=False))
        if not found.hexdigest().startswith(self.digest):
            raise ValueError(f"expected the {self.algorithm} checksum {self.digest}, got {found.hexdigest()}")


def download(
    urls: Sequence[str], destination: Path, resource: Resource | Published, show: bool = True
) -> None:
    """Try each of `urls` until one gives the resource."""
    from http.client import HTTPException

    destination.parent.mkdir(parents=True, exist_ok=True)
    failures = []
    for url in urls:
        try:
            with replacing(destination) as partial:
                _fetch(url, partial, destination.name, resource.size, show)
                resource.verify(partial)
            return
        except (OSError, HTTPException, EOFError, ValueError, zlib.error) as failure:
            if is_full_disk(failure):
                message = f"could not download {destination.name} to {destination.parent}: {failure}"
                raise error(RuntimeError, message, MAKE_ROOM) from None
            failures.append(f"{url}: {failure}")
    message = "\n  ".join([f"could not download {destination.name}", *failures])
    raise error(RuntimeError, message, f"check the network, or put the file in {destination.parent} yourself")


def _fetch(url: str, path: Path, label: str, size: int, show: bool) -> None:
    from urllib.request import urlopen

    from tqdm.auto import tqdm

    # Data that does not compress grows a little.
    limit = size + size // 100 + _CHUNK
    with urlopen(url, timeout=_TIMEOUT_SECONDS) as response, path.open("wb") as file:
        total = getattr(response, "length", None)
        with tqdm(
            desc=label, total=total, unit="B", unit_scale=True, leave=False, delay=1, disable=not show
        ) as progress:
            while piece := response.read(_CHUNK):
                file.write(piece)
                progress.update(len(piece))
                if file.tell() > limit:
                    raise ValueError(f"the server sent more than the {size} bytes expected")
