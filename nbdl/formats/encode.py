"""Takes nested state apart into arrays and a tree of JSON. docs/saving.md describes the result."""

from __future__ import annotations

import collections
import copyreg
import enum
import itertools
import json
import math
import sys
import types
from typing import Any

import numpy as np

from nbdl.base import dtypes, gpu
from nbdl.base.errors import error
from nbdl.core import Tensor, convert
from nbdl.core.columns import is_pandas
from nbdl.formats import documents, trust
from nbdl.formats.files import Unreadable
from nbdl.formats.guard import Guard
from nbdl.formats.limits import MOST_DEPTH, MOST_HEADER_BYTES
from nbdl.formats.values import CODECS, PLAIN, TAGS, dtype_code

VERSION = 1
TREE_DEPTH = 3 * MOST_DEPTH + 1
"""A dictionary takes three levels of JSON."""

_NEW = copyreg.__newobj__  # type: ignore[attr-defined]
_MAPPINGS = (dict, collections.OrderedDict, collections.Counter, collections.defaultdict)
_PLAIN_THINGS = "store tensors, numbers, text and containers of them"
_Path = tuple[Any, ...]
_Held = tuple[dict[str, Any], np.ndarray, _Path]


def encode(root: Any) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """The arrays and the metadata of a safetensors file."""
    encoder = _Encoder()
    with documents.headroom():
        try:
            tree = encoder.node(root, ())
            for aliases in encoder.aliases.values():
                for together in _by_allocation(aliases):
                    encoder.place(_on_host(together))
            text = json.dumps(tree, separators=(",", ":"), allow_nan=False)
            Guard(text.__len__).spend(encoder.guard.spent)
        except RecursionError:
            message = "save: the state is nested too deeply, or a tuple contains itself"
            raise error(ValueError, message, f"keep it within {MOST_DEPTH} levels") from None
        except Unreadable as problem:
            raise error(ValueError, f"save: the file could not be loaded again, as {problem}") from None
    # Other programs look at "format" to learn whose layout of weights this is.
    metadata = {"format": "pt", "nbdl.version": str(VERSION)}
    if len(text) < MOST_HEADER_BYTES // 4:
        metadata["nbdl.tree"] = text
    else:
        metadata["nbdl.tree_in"] = encoder.store(np.frombuffer(text.encode(), np.uint8), ("nbdl.tree",))
    return encoder.arrays, metadata


class _Encoder:
    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.aliases: dict[Any, list[_Held]] = collections.defaultdict(list)
        # The values are kept, so that no id is used twice.
        self._seen: dict[int, tuple[Any, dict[str, Any], int]] = {}
        self._numbers = itertools.count()
        self._depth = 0
        self._rebuilt: set[type] = set()
        self.guard = Guard(lambda: sys.maxsize)

    def node(self, value: Any, path: _Path) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if id(value) in self._seen:
            _, first, number = self._seen[id(value)]
            first["id"] = number
            return {"type": "same", "as": number}
        self._depth += 1
        if self._depth > MOST_DEPTH:
            raise RecursionError
        node = self._new(value, path)
        self._depth -= 1
        return node

    def _new(self, value: Any, path: _Path) -> Any:
        kind = type(value)
        node: dict[str, Any] = {}
        if isinstance(value, np.dtype):
            kind = np.dtype
            self._check_dtype(value, path)
        elif isinstance(value, dtypes.dtype):
            kind = dtypes.dtype
        tag = TAGS.get(kind)
        if kind is np.ndarray and value.dtype == object and PLAIN.issuperset(map(type, value.flat)):
            tag = "object array"
        if tag is not None:
            node.update(type=tag, items=self._items(value, CODECS[tag].parts(value), path))
        elif is_pandas(value):
            raise _cannot(f"pandas' {kind.__name__}", path, "convert it with .to_dict() or .tolist()")
        elif isinstance(value, type | types.FunctionType | types.BuiltinFunctionType):
            node.update(type="name", name=self._name(value, path))
        elif isinstance(value, enum.Enum):
            node.update(type="enum", name=self._name(kind, path), value=self.node(value.value, path))
        elif trust.is_named_tuple(kind) and kind.__reduce__ is object.__reduce__:
            node.update(type="named tuple", name=self._name(kind, path), items=self._nodes(value, path))
            if kind.__module__.startswith("nbdl."):
                node["type"] = "tuple"
        else:
            # These may contain themselves, so they get their number first.
            self._seen[id(value)] = value, node, next(self._numbers)
            return self._mutable(value, node, path)
        self._seen[id(value)] = value, node, next(self._numbers)
        return node

    def _nodes(self, values: Any, path: _Path) -> list[Any]:
        return [self.node(value, (*path, position)) for position, value in enumerate(values)]

    def _items(self, container: Any, items: Any, path: _Path) -> list[Any]:
        nodes = self._nodes(items, path)
        for item in items if isinstance(container, set | frozenset) else ():
            self.guard.key(item)
        return nodes

    def _mutable(self, value: Any, node: dict[str, Any], path: _Path) -> Any:
        kind = type(value)
        if isinstance(value, Tensor):
            node["type"] = "tensor"
            self.aliases[value._storage].append((node, value._array(), path))
            if value.is_cuda:
                node["device"] = str(value.device)
            if kind is not Tensor:
                node["name"] = self._name(kind, path)
            if value.requires_grad:
                node["requires_grad"] = True
            if attributes := convert._attributes(value):
                for name in (x for x, item in attributes.items() if trust.is_tensors_own(x, item)):
                    what = f"a tensor whose own attribute {name} has been replaced"
                    raise _cannot(what, path, "give that value another name")
                self.guard.spend(len(attributes))
                node["state"] = self.node(attributes, path)
        elif kind in (np.ndarray, np.memmap) or isinstance(value, np.generic):
            array = np.asarray(value, order="C")
            self._check_dtype(array.dtype, path)
            node.update(type="array", dtype=dtype_code(array.dtype), shape=array.shape)
            if isinstance(value, np.generic):
                node.update(type="scalar", hex=array.tobytes().hex())
            else:
                node["data"] = self.store(array.reshape(-1).view(np.uint8), path)
        elif kind in (list, set):
            node.update(type=kind.__name__, items=self._items(value, value, path))
        elif kind is dict:
            node.update(type="dict", entries=self._entries(value.items(), path))
        else:
            return self._object(value, node, path)
        return node

    def _entries(self, entries: Any, path: _Path) -> list[Any]:
        pairs = []
        for key, value in entries:
            pairs.append([self.node(key, path), self.node(value, (*path, key))])
            self.guard.key(key)
        return pairs

    def _object(self, value: Any, node: dict[str, Any], path: _Path) -> Any:
        kind = type(value)
        if kind in _MAPPINGS:
            state, items, entries = getattr(value, "__dict__", None) or None, None, value.items()
        else:
            try:
                make, arguments, state, items, entries = (*value.__reduce_ex__(2), None, None, None)[:5]
            except TypeError:
                make = arguments = None
            if make is type(None):  # It asks not to be stored.
                del self._seen[id(value)]
                return None
            if make is _NEW and arguments and len(arguments) == 1:
                kind = arguments[0]
            elif isinstance(make, type) and not arguments:
                kind = make
            else:
                raise _cannot(f"a {kind.__name__}", path, _PLAIN_THINGS)
            self._check_rebuilt(kind, items is not None, entries is not None, path)
        node.update(type="object", name=self._name(kind, path))
        if isinstance(value, collections.defaultdict):
            node["factory"] = self.node(value.default_factory, path)
        if items is not None:
            node["items"] = self._nodes(items, path)
        if entries is not None:
            node["entries"] = self._entries(entries, path)
        if state is not None:
            try:
                trust.check_state(kind, state, self.guard)
            except Unreadable as problem:
                raise _cannot(f"this {kind.__name__}", path, f"loading would say that {problem}") from None
            node["state"] = self.node(state, path)
        return node

    def _check_rebuilt(self, kind: type, has_items: bool, has_entries: bool, path: _Path) -> None:
        """An exception, say, or a subclass of deque has a part in C that a reader cannot make."""
        if kind not in self._rebuilt:
            fits = issubclass(kind, list) >= has_items and issubclass(kind, dict) >= has_entries
            if not (fits and trust.can_be_blank(kind)):
                raise _cannot(f"a {kind.__name__}", path, _PLAIN_THINGS)
            self._rebuilt.add(kind)

    def _name(self, thing: Any, path: _Path) -> str:
        name = trust.name_of(thing)
        is_class = isinstance(thing, type)
        if name.startswith("nbdl.") and not is_class and trust.find_own(name) is not thing:
            raise _cannot(f"the function {name}", path, "save a state_dict() instead")
        owner = getattr(thing, "__self__", None)
        if not is_class and ("<" in name or not isinstance(owner, types.ModuleType | None)):
            raise _cannot("a lambda, a method or a local function", path, "save a state_dict() instead")
        return name

    def _check_dtype(self, dtype: np.dtype, path: _Path) -> None:
        if dtype.kind not in "biufcSUmM" and dtype.name != "bfloat16":
            raise _cannot(f"NumPy's dtype {dtype}", path, "convert the array with .tolist()")

    def store(self, array: np.ndarray, path: _Path) -> str:
        """Names follow the path, so a saved state dict has its own keys for any reader of safetensors."""
        stem = ".".join(str(part) for part in path if isinstance(part, str | int)) or "value"
        name = stem = stem.encode(errors="replace").decode()
        while name in self.arrays or name == "__metadata__":
            name = f"{stem}#{len(self.arrays)}" if name == stem else f"{name}#"
        self.arrays[name] = np.asarray(array, order="C")
        return name

    def place(self, aliases: list[_Held]) -> None:
        """Store tensors of one storage. One that lies inside another, contiguous one is a view of it."""
        stored: dict[Any, str] = {}
        wholes: list[tuple[np.ndarray, str]] = []
        for node, array, path in sorted(aliases, key=lambda held: _size_if_dense(held[1]), reverse=True):
            low, high = np.lib.array_utils.byte_bounds(array)
            identity = low, array.shape, array.strides, array.dtype
            if identity in stored:
                node["data"] = stored[identity]
                continue
            for whole, name in wholes:
                start, end = np.lib.array_utils.byte_bounds(whole)
                if start <= low and high <= end and whole.dtype == array.dtype and _fits(array, low - start):
                    strides = [step // array.itemsize for step in array.strides]
                    node.update(data=name, view=[array.shape, strides, (low - start) // array.itemsize])
                    break
            else:
                node["data"] = stored[identity] = self.store(array, path)
                if array.flags.c_contiguous:
                    wholes = [*wholes[:_MOST_WHOLES], (array, node["data"])]


_MOST_WHOLES = 64
"""Keeps saving linear for the rows of a large matrix, which are thousands of aliases that never overlap."""


def _by_allocation(aliases: list[_Held]) -> list[list[_Held]]:
    """An optimizer's state has one storage and many blocks of memory, with others' memory between them."""
    found = collections.defaultdict(list)
    for held in aliases:
        array: Any = held[1]
        found[array.data.mem.ptr if array.__class__ is gpu.ndarray else None].append(held)
    return list(found.values())


def _on_host(aliases: list[_Held]) -> list[_Held]:
    """From a GPU, the stretch of memory that they share comes in one copy, so they stay aliases."""
    arrays: list[Any] = [array for _, array, _ in aliases if array.__class__ is gpu.ndarray and array.size]
    if len(arrays) < 2:
        return [(node, gpu.to_host(array), path) for node, array, path in aliases]
    first = min(arrays, key=lambda array: array.data.ptr).data
    size = max(gpu.end_of(array) for array in arrays) - first.ptr
    memory = gpu.download(gpu.ndarray((size,), np.uint8, first))

    def twin(array: Any) -> np.ndarray:
        if not array.size:
            return gpu.to_host(array)
        return np.ndarray(array.shape, array.dtype, memory, array.data.ptr - first.ptr, array.strides)

    return [(node, twin(array), path) for node, array, path in aliases]


def _fits(array: np.ndarray, offset: int) -> bool:
    """Whether a view can describe it, in whole elements and with no step backwards."""
    return array.size > 0 and all(n >= 0 and not n % array.itemsize for n in (offset, *array.strides))


def _size_if_dense(array: np.ndarray) -> int:
    return array.nbytes if array.flags.c_contiguous else 0


def _cannot(what: str, path: _Path, fix: str) -> Exception:
    place = "".join(f"[{part!r}]" for part in path)
    return error(TypeError, f"save: cannot store {what}" + (f", found at {place}" if place else ""), fix)
