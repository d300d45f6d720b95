"""Safetensors files: named arrays, and a header of text."""

from __future__ import annotations

import io
import json
import os
import re
import zlib
from collections.abc import Iterable
from functools import partial
from typing import IO, Any

import numpy as np
import safetensors
import safetensors.numpy

from nbdl.base.errors import error
from nbdl.base.room import expect_memory
from nbdl.formats import documents
from nbdl.formats.arrays import counts, dtype_named, settled
from nbdl.formats.files import AGAIN, Unreadable, expect, remaining, replacing, truncated
from nbdl.formats.limits import MOST_HEADER_BYTES

_CHECKSUM, _UNSUMMED = "nbdl.checksum", "x" * 8
_HEADER_DEPTH = 8
_DTYPES = {"BOOL": "bool", "BF16": "bfloat16", "U8": "uint8"}
_DTYPES |= {f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)}
_DTYPES |= {f"F{bits}": f"float{bits}" for bits in (16, 32, 64)}


def write(target: Any, arrays: dict[str, np.ndarray], metadata: dict[str, str]) -> None:
    """The arrays have to be contiguous. `target` is a path or a binary file."""
    if not isinstance(target, str):
        expect_memory(2 * sum(each.nbytes for each in arrays.values()), "saving to a stream")
        data = _serialized(safetensors.numpy.save, arrays, metadata)
        place, checksum = _seal(io.BytesIO(data))
        for piece in memoryview(data)[:place], checksum, memoryview(data)[place + len(checksum) :]:
            while piece:  # An unbuffered file may take only a part.
                piece = piece[target.write(piece) or len(piece) :]
        target.flush()
    elif os.path.exists(target) and not os.path.isfile(target):
        # A pipe or a device has to be written to, not replaced.
        with open(target, "wb") as file:
            write(file, arrays, metadata)
    else:
        with replacing(target) as draft:
            try:
                _serialized(partial(safetensors.numpy.save_file, filename=draft), arrays, metadata)
            except safetensors.SafetensorError as failure:
                raise _unwritten(target, failure) from None
            with draft.open("r+b") as file:
                place, checksum = _seal(file)
                file.seek(place)
                file.write(checksum)


def _unwritten(path: str, failure: Exception) -> OSError:
    """Rust gives the system's error number only in its text."""
    refusal = OSError(f"cannot write {path}: {failure}")
    if number := re.search(r"\(os error (\d+)\)|Os \{ code: (\d+)", str(failure)):
        refusal.errno = int(number[1] or number[2]) if os.name == "posix" else None
    return refusal


def _serialized(save: Any, arrays: dict[str, np.ndarray], metadata: dict[str, str]) -> Any:
    try:
        return save(arrays, metadata={**metadata, _CHECKSUM: _UNSUMMED})
    except safetensors.SafetensorError as failure:
        if "header too large" in str(failure):
            raise _too_many() from None
        raise


def _too_many() -> Exception:
    message = f"save: the names of these tensors take more than the limit of {MOST_HEADER_BYTES:,} bytes"
    return error(ValueError, message, "stack small tensors into one, or save several files")


def _seal(file: IO[bytes]) -> tuple[int, bytes]:
    """The checksum and its place. It is of what was written, as another thread may be changing the arrays."""
    if (size := int.from_bytes(file.read(8), "little")) > MOST_HEADER_BYTES:
        raise _too_many()
    header = json.loads(text := file.read(size))
    mark = f'"{_CHECKSUM}":"'.encode()
    checksum = _checksum(header.pop("__metadata__"), header, iter(partial(file.read, 2**20), b""))
    return 8 + text.index(mark + _UNSUMMED.encode()) + len(mark), checksum.encode()


def _in_order(header: dict[str, Any]) -> list[str]:
    return sorted(header, key=lambda name: (header[name]["data_offsets"], name))


def _checksum(metadata: dict[str, str], header: dict[str, Any], data: Iterable[Any]) -> str:
    """Other programs' keys in the metadata are left out, so that they may add some."""
    ours = [metadata.get(f"nbdl.{key}", "") for key in ("tree", "tree_in")]
    listed = [(name, header[name]["dtype"], header[name]["shape"]) for name in _in_order(header)]
    total = zlib.crc32(json.dumps([ours, listed]).encode())
    for piece in data:
        total = zlib.crc32(piece, total)
    return f"{total:08x}"


def read(file: IO[bytes], path: str | None) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """The arrays and the metadata. With the file's `path`, memory for one copy of the arrays is enough."""
    start, available = file.tell(), remaining(file)
    size = 8 + int.from_bytes(file.read(8), "little")
    if size > available:
        raise truncated(size, available)
    header = documents.parse(file.read(size - 8).decode(), _HEADER_DEPTH)
    metadata = expect(header.pop("__metadata__", None) or {}, "the metadata", dict)
    for name, entry in header.items():
        if not (type(entry) is dict and entry.keys() >= {"dtype", "shape", "data_offsets"}):
            raise Unreadable(f"it is damaged: {name!r} lacks a dtype, a shape or offsets", AGAIN)
        counts(entry["shape"]), counts(entry["data_offsets"])
    size += max((entry["data_offsets"][1] for entry in header.values()), default=0)
    if size > available:
        raise truncated(size, available)
    kinds = {name: dtype_named(_DTYPES.get(e["dtype"], e["dtype"]))._numpy for name, e in header.items()}
    expect_memory(size, "loading a file")
    try:
        if path is not None and size == available:
            with safetensors.safe_open(path, "np") as opened:
                expect_memory(size, "loading a file")  # now that it is mapped
                arrays = {
                    name: np.require(opened.get_tensor(name), requirements=["A", "W"]) for name in header
                }
        else:
            expect_memory(2 * size, "loading from a stream")
            file.seek(start)
            parts = dict(safetensors.deserialize(file.read(size)))
            arrays = {
                name: np.require(np.frombuffer(parts[name]["data"], kind), requirements=["A", "W"]).reshape(
                    parts[name]["shape"]
                )
                for name, kind in kinds.items()
            }
    except safetensors.SafetensorError as failure:
        raise Unreadable(f"it is a damaged safetensors file ({failure})") from None
    # What a newer version sums is not known here, and `decode` refuses it.
    if _CHECKSUM in metadata and metadata.get("nbdl.version", "1") == "1":
        data = (arrays[name].reshape(-1).view(np.uint8) for name in _in_order(header))
        if _checksum(metadata, header, data) != metadata[_CHECKSUM]:
            raise Unreadable(
                "it is damaged: it does not match its checksum",
                f"{AGAIN}; if another program has edited it, drop {_CHECKSUM} from its metadata",
            )
    return {name: settled(array) for name, array in arrays.items()}, metadata
