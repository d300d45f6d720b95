"""Reads IDX files of unsigned bytes, the format of MNIST and its relatives.

A file is two zero bytes, a type code, the number of dimensions, each size as a big-endian 32-bit integer,
and then the values in row order.
"""

from __future__ import annotations

import gzip
import io
import math
import os
import struct
import zlib
from pathlib import Path

import numpy as np

from nbdl.base.errors import error
from nbdl.formats.limits import MOST_IDX_BYTES, most_unpacked

_GZIP = b"\x1f\x8b"
_UNSIGNED_BYTES = 0x08
_CHUNK = 2**20


def read_idx(path: Path, item_shape: tuple[int, ...]) -> np.ndarray:
    """The file's array, of shape (N, *item_shape)."""
    with path.open("rb") as file:
        try:
            # The name says nothing: browsers unpack a file and leave ".gz" on it.
            if not file.peek(2).startswith(_GZIP):
                return _parse(file, item_shape, MOST_IDX_BYTES)
            with gzip.GzipFile(fileobj=file) as unpacked:
                return _parse(unpacked, item_shape, most_unpacked(os.fstat(file.fileno()).st_size))
        except EOFError:
            problem = "it is truncated"
        except (gzip.BadGzipFile, zlib.error) as failure:
            problem = f"its compressed data is damaged ({failure})"
        except ValueError as failure:
            problem = str(failure)
    raise error(ValueError, f"cannot read {path}: {problem}", "delete the file and fetch it again")


def _parse(stream: io.BufferedIOBase, item_shape: tuple[int, ...], most: int) -> np.ndarray:
    rank = 1 + len(item_shape)
    magic = bytes(_take(stream, 4))
    if magic[:2] != b"\0\0":
        raise ValueError(f"it is not an IDX file: it starts with {magic!r}")
    if magic[2] != _UNSIGNED_BYTES:
        raise ValueError(f"expected unsigned bytes (type 0x08), got type {magic[2]:#04x}")
    if magic[3] != rank:
        raise ValueError(f"expected {rank} dimension(s), got {magic[3]}")
    shape = struct.unpack(f">{rank}I", _take(stream, 4 * rank))
    if shape[1:] != item_shape:
        raise ValueError(f"expected items of shape {item_shape}, got {shape[1:]}")
    if (size := math.prod(shape)) > MOST_IDX_BYTES:
        raise ValueError(f"its header claims shape {shape}, which is more than the limit of 1 GiB")
    if size > most:
        raise ValueError(f"its header claims shape {shape}, which is far more than its size can hold")
    values = _take(stream, size)
    # Reading to the end also makes gzip verify its checksum.
    if stream.read(1):
        raise ValueError(f"it holds more than the shape {shape} in its header")
    return np.frombuffer(values, np.uint8).reshape(shape)


def _take(stream: io.BufferedIOBase, size: int) -> bytearray:
    # In pieces, so that memory follows what the file holds and not what it claims.
    taken = bytearray()
    while len(taken) < size:
        if not (piece := stream.read(min(_CHUNK, size - len(taken)))):
            raise EOFError
        taken += piece
    return taken
