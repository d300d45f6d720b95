"""`save` and `load`, and the list of classes that a file may name."""

from __future__ import annotations

import io
import os
import pickle
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import IO, Any

from nbdl.base import devices, gpu
from nbdl.base.errors import FallbackWarning, error, unsupported, warn
from nbdl.core.deferred import refuse_replay
from nbdl.core.tensors import wrap
from nbdl.formats import container, pytorch, trust
from nbdl.formats.arrays import Block
from nbdl.formats.decode import decode
from nbdl.formats.encode import encode
from nbdl.formats.files import DAMAGE, Refused, Unreadable, damaged, printable
from nbdl.formats.limits import MOST_HEADER_BYTES

__all__ = ["add_safe_globals", "clear_safe_globals", "get_safe_globals", "load", "safe_globals", "save"]

_FOREIGN = [
    (b"version https://git-lfs", "a Git LFS pointer", "fetch the file itself with `git lfs pull`"),
    (b"<", "a web page", "download the file itself, not the page that links to it"),
    (b"\x1f\x8b", "packed with gzip", "pass gzip.open(path)"),
    (b"\x93NUMPY", "a NumPy file", "read it with numpy.load"),
    (b"\x89HDF", "an HDF5 file", ""),
    (b"GGUF", "a GGUF file", ""),
    (b"\x80", "a pickle that torch.save did not write", "if you trust it, read it with pickle.load"),
]


def save(
    obj: Any,
    f: str | os.PathLike[str] | IO[bytes],
    pickle_module: Any = pickle,
    pickle_protocol: int = 2,
    _use_new_zipfile_serialization: bool = True,
    _disable_byteorder_record: bool = False,
) -> None:
    """Write tensors, nested state or a whole model as a safetensors file.

    A path keeps its old content until the new is complete.
    """
    if pickle_module is not pickle:
        raise unsupported("save", "pickle_module", pickle_module)
    target = _path_or_file("save", f, "write")
    if pickle_protocol != 2 or not _use_new_zipfile_serialization or _disable_byteorder_record:
        warn("save: nbdl writes safetensors, so options for PyTorch's format have no effect", FallbackWarning)
    if isinstance(target, str) and not os.path.isdir(folder := os.path.dirname(target) or "."):
        message = f"save: the parent directory {folder} does not exist"
        raise error(RuntimeError, message, "make it first, with os.makedirs")
    refuse_replay("it saves a file")
    container.write(target, *encode(obj))


def load(
    f: str | os.PathLike[str] | IO[bytes],
    map_location: Any = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    **pickle_load_args: Any,
) -> Any:
    """Read a file from `save`, from `torch.save` or in plain safetensors. No code from it ever runs.

    `weights_only=False` also admits the models and records whose classes this process has defined.
    """
    encoding = pickle_load_args.pop("encoding", "utf-8")
    for name, value in pickle_load_args.items():
        raise unsupported("load", name, value)
    if pickle_module not in (None, pickle):
        raise unsupported("load", "pickle_module", pickle_module)
    if map_location is not None and not callable(map_location) and not isinstance(map_location, Mapping):
        devices.resolve(map_location)
    if mmap:
        warn("load: mmap=True has no effect, and the file is read into memory", FallbackWarning)
    source = _path_or_file("load", f, "read")
    refuse_replay("it loads a file")
    with ExitStack() as stack:
        file = stack.enter_context(open(source, "rb")) if isinstance(source, str) else source
        label = f"load: cannot read {getattr(file, 'name', 'this file')}"
        path = source if isinstance(source, str) and os.path.isfile(source) else None
        if not (hasattr(file, "seekable") and file.seekable()):
            file = io.BytesIO(file.read())
        start = file.tell()
        if not (head := file.read(512)):
            fix = "rewind it with seek(0)" if start else "copy, download or save it again"
            raise error(EOFError, f"{label}: it is {'at its end' if start else 'empty'}", fix)
        file.seek(start)
        try:
            root, blocks = _read(file, path, head, weights_only is not False, encoding)
        except Unreadable as failure:
            kind = pickle.UnpicklingError if isinstance(failure, Refused) else RuntimeError
            raise error(kind, f"{label}: {failure}", failure.fix) from None
        except (*DAMAGE, RuntimeError) as failure:
            problem = damaged(failure)
            raise error(RuntimeError, f"{label}: {problem}", problem.fix) from failure
    _place(blocks, map_location)
    return root


def _path_or_file(function: str, f: Any, method: str) -> Any:
    if isinstance(f, str | os.PathLike):
        return os.fsdecode(f)
    if isinstance(f, io.TextIOBase):
        raise error(TypeError, f"{function}: the file is open for text", f"open it with '{method[0]}b'")
    if not hasattr(f, method):
        fix = "the order is save(obj, path)" if function == "save" else "wrap bytes in io.BytesIO"
        raise error(AttributeError, f"{function}: expected a path or a file, got {type(f).__name__}", fix)
    return f


def _read(
    file: IO[bytes], path: str | None, head: bytes, weights_only: bool, encoding: str
) -> tuple[Any, list[Block]]:
    # A safetensors file starts with a length, which can look like any other format's mark.
    if head[8:9] == b"{" and int.from_bytes(head[:8], "little") <= MOST_HEADER_BYTES:
        arrays, metadata = container.read(file, path)
        return decode(arrays, metadata, weights_only)
    if head.startswith(b"PK"):
        return pytorch.read_zip(file, weights_only, encoding)
    if pytorch.LEGACY_MAGIC in head[:32]:
        return pytorch.read_legacy(file, weights_only, encoding)
    if head[8:10] == b'{"':
        raise Unreadable(f"its header claims more than the limit of {MOST_HEADER_BYTES:,} bytes")
    if head[257:262] == b"ustar":
        fix = "unpack it; if PyTorch wrote it before 2018, load it and save it again there"
        raise Unreadable("it is a tar archive", fix)
    if len(head) < 16:
        raise Unreadable(f"it is truncated or not a checkpoint: all that it holds is {head!r}")
    for mark, kind, fix in _FOREIGN:
        if head.lstrip().startswith(mark):
            raise Unreadable(f"it is {kind}", fix)
    raise Unreadable(f"expected a file from nbdl.save, torch.save or safetensors; this starts {head[:16]!r}")


def _asked_device(block: Block, map_location: Any) -> Any:
    if isinstance(map_location, Mapping):
        return map_location.get(block.location)
    if not callable(map_location):
        return map_location
    storage = wrap(block.memory)
    moved = map_location(storage, block.location)
    if moved is not None and moved is not storage and not getattr(moved, "is_cuda", False):
        raise unsupported("load", "map_location", "a function that returns another storage")
    return None if moved is None else moved.device


def _place(blocks: list[Block], map_location: Any) -> None:
    """Everything is on the CPU by now. It goes where it is asked to, or else where it was saved from."""
    absent = set()
    for block in blocks:
        asked = _asked_device(block, map_location)
        if asked is None and block.location != "cpu":
            if block.location in [f"cuda:{index}" for index in range(gpu.count())]:
                asked = block.location
            else:
                absent.add(block.location)
        if asked is not None and (device := devices.resolve(asked)) is not devices.CPU:
            block.move(device)
    if absent:
        saved = printable(", ".join(sorted(absent)))
        message = f"load: tensors saved from {saved}, which is not available here, are put on the CPU"
        warn(f"{message}; choose their device with map_location", FallbackWarning)


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Let files name these classes and functions. A pair (class, name) gives one its name in a file."""
    entries = list(safe_globals)
    for entry in entries:
        thing = entry[0] if isinstance(entry, tuple) and len(entry) == 2 else entry
        if not hasattr(thing, "__qualname__"):
            raise error(TypeError, f"add_safe_globals: expected classes or functions, got {entry!r}")
    trust.allowed += [entry for entry in dict.fromkeys(entries) if entry not in trust.allowed]


def get_safe_globals() -> list[Any]:
    return list(trust.allowed)


def clear_safe_globals() -> None:
    trust.allowed.clear()


@contextmanager
def safe_globals(safe_globals: Iterable[Any]) -> Iterator[None]:
    """`add_safe_globals` for the length of a `with` block."""
    added = [entry for entry in safe_globals if entry not in trust.allowed]
    add_safe_globals(added)
    try:
        yield
    finally:
        trust.allowed[:] = [entry for entry in trust.allowed if entry not in added]
