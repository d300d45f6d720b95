"""Puts together what `encode` took apart."""

from __future__ import annotations

import collections
import enum
from typing import Any

import numpy as np

from nbdl.core.tensors import Tensor
from nbdl.formats import documents, trust
from nbdl.formats.arrays import Block, array_from, dtype_named, numpy_dtype
from nbdl.formats.encode import TREE_DEPTH, VERSION
from nbdl.formats.files import AGAIN, Unreadable, expect
from nbdl.formats.guard import Guard, typed
from nbdl.formats.limits import MOST_DEPTH
from nbdl.formats.values import CODECS
from nbdl.ops.spec import dense

_PLAIN = (dict, str, int, float, bool)


def decode(
    arrays: dict[str, np.ndarray], metadata: dict[str, str], weights_only: bool
) -> tuple[Any, list[Block]]:
    """The saved state, or for a safetensors file from elsewhere a dict of its tensors, and their memory."""
    if not metadata.keys() & {"nbdl.version", "nbdl.tree", "nbdl.tree_in"}:
        blocks = {name: Block(array) for name, array in arrays.items()}
        return {name: block.whole(arrays[name]) for name, block in blocks.items()}, list(blocks.values())
    if (version := int(metadata["nbdl.version"])) > VERSION:
        raise Unreadable(
            f"a newer nbdl wrote it in format {version}, and this one reads up to {VERSION}", "upgrade nbdl"
        )
    if version < 1:
        raise Unreadable(f"it is damaged: there is no format {version}", AGAIN)
    text = metadata.get("nbdl.tree") or arrays[metadata["nbdl.tree_in"]].tobytes()
    decoder = _Decoder(arrays, weights_only, Guard(text.__len__))
    with documents.headroom():
        return decoder.value(documents.parse(text, TREE_DEPTH)), list(decoder._blocks.values())


class _Decoder:
    def __init__(self, arrays: dict[str, np.ndarray], weights_only: bool, guard: Guard) -> None:
        self._arrays = arrays
        self._weights_only = weights_only
        self._guard = guard
        self._blocks: dict[str, Block] = {}
        self._named: dict[str, Any] = {}
        self._shared: dict[int, Any] = {}
        self._depth = 0

    def value(self, node: Any) -> Any:
        if not isinstance(node, dict):
            return expect(node, "a value", *_PLAIN) if isinstance(node, list) else node
        tag = expect(node["type"], "a value's type", str)
        if tag == "same":
            return self._shared[node["as"]]
        self._depth += 1
        if self._depth > MOST_DEPTH:
            raise Unreadable(f"it is nested more than {MOST_DEPTH} levels deep")
        if tag in ("list", "set", "dict", "object"):
            value = self._container(node)
        else:
            value = self._whole(node)
            if "id" in node:
                self._shared[node["id"]] = value
            if tag == "tensor" and "state" in node:
                self._give(value, expect(self.value(node["state"]), "a tensor's attributes", dict))
        self._depth -= 1
        return value

    def _items(self, node: dict[str, Any]) -> list[Any]:
        return [self.value(item) for item in expect(node["items"], "a value's items", list)]

    def _give(self, tensor: Tensor, attributes: dict[str, Any]) -> None:
        self._guard.spend(len(attributes))
        for name in (x for x, item in attributes.items() if trust.is_tensors_own(x, item)):
            raise Unreadable(f"it replaces a tensor's own attribute {name}")
        vars(tensor).update(attributes)

    def _whole(self, node: dict[str, Any]) -> Any:
        match node["type"]:
            case "tensor":
                return self._tensor(node)
            case "array":
                # Taken out, so that a file cannot have one block copied any number of times.
                return array_from(self._arrays.pop(node["data"]), numpy_dtype(node["dtype"]), node["shape"])
            case "scalar":
                return array_from(bytes.fromhex(node["hex"]), numpy_dtype(node["dtype"]), ())[()]
            case "name":
                return self._find(node)
            case "enum":
                return trust.member(self._find(node, enum.Enum), self.value(node["value"]))
            case "named tuple":
                return trust.named_tuple(self._find(node, tuple), self._items(node))
        tag, items = node["type"], self._items(node)
        codec = CODECS[tag]
        if codec.takes is not None and len(items) != len(codec.takes):
            raise Unreadable(f"it is damaged: a {tag} has {len(items)} parts", AGAIN)
        for item in items if tag == "frozenset" else ():
            self._guard.key(item)
        made = (typed(codec.build, f"a {tag}", *codec.takes) if codec.takes else codec.build)(*items)
        self._guard.chains.link(made, items)
        return made

    def _find(self, node: dict[str, Any], base: type | None = None) -> Any:
        name = expect(node["name"], "a name", str)
        if name not in self._named:
            self._named[name] = trust.find(name, self._weights_only)
        if base is not None and not issubclass(self._named[name], base):
            raise Unreadable(f"it uses {name} as a subclass of {base.__name__}, which it is not")
        return self._named[name]

    def _tensor(self, node: dict[str, Any]) -> Tensor:
        array = self._arrays[node["data"]]
        if node["data"] not in self._blocks:
            self._blocks[node["data"]] = Block(array, expect(node.get("device", "cpu"), "a device", str))
        view = node["view"] if "view" in node else (array.shape, dense(array.shape, array.dtype).strides, 0)
        tensor = self._blocks[node["data"]].tensor(dtype_named(array.dtype.name), *view)
        if "name" in node:
            tensor = Tensor._alias(self._find(node, Tensor), tensor)
        return tensor.requires_grad_(expect(node.get("requires_grad", False), "requires_grad", bool))

    def _container(self, node: dict[str, Any]) -> Any:
        plain = {"list": list, "set": set, "dict": dict}.get(node["type"])
        made: Any = plain() if plain else trust.blank(self._find(node))
        if "id" in node:
            self._shared[node["id"]] = made
        if "factory" in node:
            collections.defaultdict.__init__(made, self.value(node["factory"]))
        if "items" in node or plain in (list, set):
            self._guard.extend(made, self._items(node))
        if "entries" in node or plain is dict:
            for entry in expect(node["entries"], "a dictionary's entries", list):
                key, value = expect(entry, "a dictionary's entry", list)
                self._guard.put(made, self.value(key), self.value(value))
        if "state" in node:
            trust.restore(made, self.value(node["state"]), self._guard)
        return made
