"""Reads what `torch.save` wrote: a zip archive since PyTorch 1.6, and a row of pickles before that."""

from __future__ import annotations

import io
import struct
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import NoneType
from typing import IO, Any

import numpy as np

from nbdl import core, nn
from nbdl.formats import pickles, trust
from nbdl.formats.arrays import Block, counts, dtype_named, settled
from nbdl.formats.files import AGAIN, Refused, Unreadable, expect, fill, remaining, truncated
from nbdl.formats.guard import Guard, typed
from nbdl.formats.limits import most_unpacked

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C.to_bytes(10, "little")

_STORAGES = {"Bool": "bool", "Byte": "uint8", "Char": "int8", "Short": "int16", "Int": "int32"}
_STORAGES |= {"Long": "int64", "Half": "float16", "BFloat16": "bfloat16", "Float": "float32"}
_STORAGES |= {"Double": "float64", "Untyped": "uint8", "ComplexFloat": "complex64"}
_STORAGES |= {"ComplexDouble": "complex128"}
_DTYPE_STEMS = ("bool", "uint", "int", "float", "bfloat", "complex")
_FLAG, _TENSOR = (bool, int), (core.Tensor, nn.Parameter)
_SAVE_THE_STATE = "in PyTorch, save model.state_dict() instead"


@dataclass(frozen=True)
class _Storage(pickles.Unfinished):
    block: Block
    dtype: core.dtype
    start: int = 0


def _tensor(
    storage: _Storage,
    offset: int,
    shape: Any,
    strides: Any,
    tracked: bool = False,
    _: Any = None,
    bits: Any = None,
) -> core.Tensor:
    for bit in (expect(bits, "a tensor's bits", dict, NoneType) or {}).values():
        expect(bit, "a tensor's bit", bool)
    if bits and any(bits.values()):
        raise Unreadable("it holds a lazily negated tensor", "in PyTorch, save tensor.resolve_neg() instead")
    tensor = storage.block.tensor(storage.dtype, shape, strides, storage.start + offset)
    return tensor.requires_grad_(bool(tracked))


def _typed_tensor(
    storage: _Storage,
    offset: int,
    shape: Any,
    strides: Any,
    tracked: bool,
    _: Any,
    dtype: Any,
    bits: Any = None,
) -> core.Tensor:
    return _tensor(replace(storage, dtype=_dtype(dtype)), offset, shape, strides, tracked, None, bits)


def _dtype(value: Any) -> core.dtype:
    if not isinstance(value, core.dtype):
        raise TypeError(f"expected a dtype, got {type(value).__name__}")
    return value


def _with_attributes(tensor: core.Tensor, state: Any) -> core.Tensor:
    attributes = expect(state[0] if type(state) is tuple else state, "a tensor's attributes", dict, NoneType)
    vars(expect(tensor, "a tensor", *_TENSOR)).update(
        {name: value for name, value in (attributes or {}).items() if not trust.is_tensors_own(name, value)}
    )
    return tensor


def _parameter(data: core.Tensor, tracked: bool, _: Any, state: Any = None) -> core.Tensor:
    return _with_attributes(nn.Parameter(data, bool(tracked)), state)


def _unsupported(kind: str) -> Callable[..., Any]:
    def refuse(*_: Any) -> None:
        raise Unreadable(f"it holds a {kind} tensor, which nbdl lacks", "in PyTorch, save a plain tensor")

    return refuse


_VIEW = (_Storage, int, None, None, _FLAG, None, None)
_A_TENSOR = None, typed(_tensor, "a tensor", *_VIEW)
_A_PARAMETER = None, typed(_parameter, "a parameter", _TENSOR, _FLAG, None, None)
_CALLS: pickles.Calls = {
    "torch.Size": (core.Size, typed(core.Size, "a size", tuple)),
    "torch.device": (core.device, typed(core.device, "a device", str, int)),
    "torch.torch_version.TorchVersion": (None, str.__str__),
    "torch.Tensor": (core.Tensor, _unsupported("bare")),
    "torch._utils._rebuild_tensor": _A_TENSOR,
    "torch._utils._rebuild_tensor_v2": _A_TENSOR,
    "torch._utils._rebuild_tensor_v3": (None, typed(_typed_tensor, "a tensor", *_VIEW, None)),
    "torch._utils._rebuild_parameter": _A_PARAMETER,
    "torch._utils._rebuild_parameter_with_state": _A_PARAMETER,
}
_LACKING = {"_rebuild_sparse_tensor": "sparse", "_rebuild_qtensor": "quantized"}
_LACKING |= {"_rebuild_meta_tensor_no_storage": "meta", "_rebuild_nested_tensor": "nested"}


class _File:
    """What the two formats share. `take(key, memory)` sees to it that a storage's memory gets filled."""

    def __init__(
        self, budget: int, guard: Guard, take: Callable[..., None], weights_only: bool, encoding: str
    ) -> None:
        self.storages: dict[str, _Storage] = {}
        subclassed = typed(self._subclassed, "a tensor", pickles.Function, None, None, None)
        calls = {**_CALLS, "torch._tensor._rebuild_from_type_v2": (None, subclassed)}
        self.reader = pickles.Reader(self._find, guard, calls, self._stored, encoding)
        self._budget, self._take, self._weights_only = budget, take, weights_only

    def _subclassed(self, make: Any, _: Any, arguments: Any, state: Any) -> core.Tensor:
        return _with_attributes(self.reader.call(make, arguments), state)

    def _find(self, name: str) -> Any:
        home, _, last = name.rpartition(".")
        if home in ("torch", "torch.cuda", "torch.storage") and last.endswith("Storage"):
            kind = last.removesuffix("Storage")
            return dtype_named(_STORAGES.get(kind, kind))
        if home == "torch" and last.startswith(_DTYPE_STEMS):
            return dtype_named(last)
        if home == "torch._utils" and last in _LACKING:
            _unsupported(_LACKING[last])()
        if home.startswith("torch.nn.modules"):
            raise Refused(f"it holds a whole PyTorch module, {name}", _SAVE_THE_STATE)
        found = trust.find(name, self._weights_only)
        # Its attributes would be those of PyTorch's Module.
        if isinstance(found, type) and issubclass(found, nn.Module):
            raise Refused(f"it holds a whole PyTorch module, {name}", _SAVE_THE_STATE)
        return found

    def _stored(self, identity: Any) -> Any:
        if expect(expect(identity, "a storage", tuple)[0], "a storage's mark", str) == "module":
            return identity[1]
        _, dtype, key, location, count, *view = identity
        size = counts([count])[0] * _dtype(dtype).itemsize
        if expect(key, "a storage's key", str) not in self.storages:
            if size > self._budget:
                raise Unreadable(
                    f"it is truncated or damaged: a tensor needs {size} bytes, and {self._budget} are left",
                    AGAIN,
                )
            self._budget -= size
            block = Block(np.zeros(size, np.uint8), expect(location, "a device", str))
            self._take(key, block.memory.view(dtype._numpy))
            self.storages[key] = _Storage(block, dtype)
        part = expect(view[0], "a part of a storage", tuple, NoneType) if view else None
        return _Storage(self.storages[key].block, dtype, counts([part[1]])[0] if part else 0)

    def blocks(self) -> list[Block]:
        return [storage.block for storage in self.storages.values()]


def read_zip(file: IO[bytes], weights_only: bool, encoding: str) -> tuple[Any, list[Block]]:
    size = remaining(file)
    try:
        with zipfile.ZipFile(file) as archive:
            return _read_archive(archive, size, weights_only, encoding)
    except (zipfile.BadZipFile, zlib.error, NotImplementedError, struct.error, EOFError) as failure:
        raise Unreadable(f"it is a truncated or damaged zip archive ({failure})", AGAIN) from None


def _read_archive(
    archive: zipfile.ZipFile, size: int, weights_only: bool, encoding: str
) -> tuple[Any, list[Block]]:
    # PyTorch names the one folder after the file. Packing it again on a Mac adds another.
    entries: dict[str, zipfile.ZipInfo] = {}
    for entry in archive.infolist():
        name = entry.filename.partition("/")[2]
        if not name or name.endswith(("/", ".DS_Store")) or entry.filename.startswith("__MACOSX/"):
            continue
        if name in entries:
            raise Unreadable(f"it is a zip archive that has {name!r} twice", "unpack it first")
        if not 0 <= entry.header_offset < archive.start_dir:
            raise zipfile.BadZipFile(f"{name!r} lies outside it")
        entries[name] = entry
    if "constants.pkl" in entries:
        raise Refused("it is a TorchScript program, which is code", _SAVE_THE_STATE)
    if "data.pkl" not in entries:
        names = ", ".join(archive.namelist()[:3])
        raise Unreadable(f"it is a zip archive ({names}) that torch.save did not write", "unpack it first")
    if any(
        entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for entry in entries.values()
    ):
        raise Unreadable("it is compressed in a way that PyTorch does not read either")
    if any(entry.flag_bits & 1 for entry in entries.values()):
        raise Unreadable("it is encrypted")
    packed = any(entry.compress_type for entry in entries.values())
    budget = most_unpacked(size) if packed else size
    if (claimed := sum(entry.file_size for entry in entries.values())) > budget:
        if packed:
            raise Unreadable(
                f"its {size} bytes would unpack to {claimed}, which is past the limit of {budget}",
                "if it is sound, pack it again without compression, as `zip -0` does",
            )
        raise Unreadable(f"it is damaged: its {size} bytes cannot hold the {claimed} that it claims")
    for entry in entries.values():
        if entry.CRC == 0:  # PyTorch can be told to compute none, and zipfile checks only one that exists.
            del entry.CRC
    swapped = "byteorder" in entries and _member(archive, entries["byteorder"]) == b"big"

    def take(key: str, values: np.ndarray) -> None:
        entry = entries.get(f"data/{key}")
        if entry is None or entry.file_size != values.nbytes:
            found = 0 if entry is None else entry.file_size
            raise Unreadable(
                f"it is damaged: storage {key} should have {values.nbytes} bytes, and has {found}"
            )
        with archive.open(entry) as stream:
            fill(stream, values.view(np.uint8))
        if swapped:
            values.byteswap(inplace=True)
        settled(values)

    pickle = io.BytesIO(_member(archive, entries["data.pkl"]))
    contents = _File(claimed, Guard(lambda: min(pickle.tell(), size)), take, weights_only, encoding)
    return contents.reader.read(pickle), contents.blocks()


def _member(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    # Asked for all of it, zipfile unpacks up to 2 GiB before it looks at the size that the entry claims.
    with archive.open(entry) as stream:
        return stream.read(entry.file_size)


def read_legacy(file: IO[bytes], weights_only: bool, encoding: str) -> tuple[Any, list[Block]]:
    waiting: dict[str, np.ndarray] = {}
    start = file.tell()
    guard = Guard(lambda: file.tell() - start)
    contents = _File(remaining(file), guard, waiting.__setitem__, weights_only, encoding)
    _magic, _protocol, _system, root, keys = (contents.reader.read(file) for _ in range(5))
    for key in expect(keys, "the list of storages", list):
        values = waiting.pop(expect(key, "a storage's key", str))
        if len(head := file.read(8)) < 8:
            raise truncated(8 + values.nbytes, len(head))
        if (count := int.from_bytes(head, "little")) != len(values):
            raise Unreadable(f"it is damaged: a storage should have {len(values)} elements, and has {count}")
        fill(file, values.view(np.uint8))
        settled(values)
    if waiting:
        raise Unreadable(f"it is damaged: the values of {len(waiting)} storage(s) are missing")
    return root, contents.blocks()
