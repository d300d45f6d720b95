"""Splitting batches, clipping gradients, and fetching files."""

from __future__ import annotations

import hashlib
import math
import os
import shutil
import urllib.request
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from nbdl.base.errors import error, unsupported, warn
from nbdl.base.room import MAKE_ROOM, is_full_disk
from nbdl.formats.files import replacing
from nbdl.mx import ndarray as nd
from nbdl.mx._modes import Mode, modes
from nbdl.mx.base import explain_missing
from nbdl.mx.ndarray._making import made_from

__all__ = ["check_sha1", "clip_global_norm", "download", "split_and_load", "split_data"]


def split_data(data: Any, num_slice: int, batch_axis: int = 0, even_split: bool = True) -> list[Any]:
    size = data.shape[batch_axis]
    if even_split and size % num_slice:
        message = (
            f"data with shape {data.shape} cannot be evenly split into {num_slice} along axis {batch_axis}"
        )
        raise error(ValueError, message, "pass even_split=False, or drop the last batch")
    each, spare = divmod(size, num_slice)
    ends = [i * each + min(i, spare) for i in range(num_slice + 1)]
    return [nd.slice_axis(data, batch_axis, start, end) for start, end in pairwise(ends) if start < end]


def split_and_load(
    data: Any, ctx_list: Sequence[Any], batch_axis: int = 0, even_split: bool = True
) -> list[Any]:
    """A part of the batch on each context."""
    if not isinstance(data, nd.NDArray):
        data = made_from(modes.array_class or nd.NDArray, data, ctx_list[0], None)
    parts = [data] if len(ctx_list) == 1 else split_data(data, len(ctx_list), batch_axis, even_split)
    return [part.as_in_context(ctx) for part, ctx in zip(parts, ctx_list, strict=False)]


def clip_global_norm(arrays: Sequence[Any], max_norm: float, check_isfinite: bool = True) -> Any:
    """Scale the arrays in place to a joint norm of at most `max_norm`. Gives the norm that they had."""
    with Mode(False, None):
        norm = nd.add_n(*[each.square().sum().as_in_context(arrays[0].context) for each in arrays]).sqrt()
        scale = nd.minimum(max_norm / (norm + 1e-8), 1)
        for each in arrays:
            each *= scale.as_in_context(each.context)
    if not check_isfinite:
        return norm
    if not math.isfinite(norm):
        warn("nan or inf is detected. Clipping results will be undefined.")
    return norm.asscalar()


def check_sha1(filename: str | os.PathLike[str], sha1_hash: str) -> bool:
    with open(filename, "rb") as file:
        return hashlib.file_digest(file, "sha1").hexdigest() == sha1_hash


def download(
    url: str,
    path: str | None = None,
    overwrite: bool = False,
    sha1_hash: str | None = None,
    retries: int = 5,
    verify_ssl: bool = True,
) -> str:
    """Fetch a file unless it is there already. Gives its path."""
    if not verify_ssl:
        raise unsupported("download", "verify_ssl", verify_ssl)
    name = url.rpartition("/")[2]
    path = os.path.expanduser(path or name)
    path = os.path.join(path, name) if os.path.isdir(path) else path
    if os.path.isfile(path) and not overwrite and (not sha1_hash or check_sha1(path, sha1_hash)):
        return path
    if not url.startswith(("http://", "https://")):
        raise error(ValueError, f"download: expected an http or https address, got {url!r}")
    os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
    problem: Exception | None = None
    for _ in range(max(retries, 0) + 1):
        try:
            with replacing(path) as draft:
                with urllib.request.urlopen(url, timeout=60) as response, draft.open("wb") as file:
                    shutil.copyfileobj(response, file)
                    if response.length:
                        raise OSError("the transfer ended early")
                if sha1_hash and not check_sha1(draft, sha1_hash):
                    raise OSError(f"its SHA-1 is not {sha1_hash}")
            return path
        except OSError as failure:
            if is_full_disk(failure):
                raise error(RuntimeError, f"cannot download {url}: {failure}", MAKE_ROOM) from None
            problem = failure
    raise error(RuntimeError, f"cannot download {url}: {problem}", f"put the file at {path}")


explain_missing(__name__)
