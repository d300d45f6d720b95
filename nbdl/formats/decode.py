"""Puts together what `encode` took apart."""

from __future__ import annotations

import collections
import enum
import json
from typing import Any

import numpy as np

from nbdl.core.tensors import Tensor
from nbdl.formats import trust
from nbdl.formats.arrays import Block, array_from, dtype_named, numpy_dtype
from nbdl.formats.encode import VERSION
from nbdl.formats.files import Unreadable
from nbdl.formats.values import CODECS
from nbdl.ops.spec import dense


def decode(
    arrays: dict[str, np.ndarray], metadata: dict[str, str], weights_only: bool
) -> tuple[Any, list[Block]]:
    """The saved state, or for a safetensors file from elsewhere a dict of its tensors, and their memory."""
    if "nbdl.version" not in metadata:
        blocks = {name: Block(array) for name, array in arrays.items()}
        return {name: block.whole(arrays[name]) for name, block in blocks.items()}, list(blocks.values())
    if (version := int(metadata["nbdl.version"])) > VERSION:
        raise Unreadable(
            f"a newer nbdl wrote it in format {version}, and this one reads up to {VERSION}", "upgrade nbdl"
        )
    text = metadata.get("nbdl.tree") or arrays[metadata["nbdl.tree_in"]].tobytes()
    decoder = _Decoder(arrays, weights_only)
    return decoder.value(json.loads(text)), list(decoder._blocks.values())


class _Decoder:
    def __init__(self, arrays: dict[str, np.ndarray], weights_only: bool) -> None:
        self._arrays = arrays
        self._weights_only = weights_only
        self._blocks: dict[str, Block] = {}
        self._named: dict[str, Any] = {}
        self._shared: dict[int, Any] = {}

    def value(self, node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        tag = node["type"]
        if tag == "same":
            return self._shared[node["as"]]
        if tag in ("list", "set", "dict", "object"):
            return self._container(node)
        value = self._whole(node)
        if "id" in node:
            self._shared[node["id"]] = value
        if tag == "tensor" and "state" in node:
            for name, attribute in self.value(node["state"]).items():
                if hasattr(Tensor, name):
                    raise Unreadable(f"it replaces a tensor's own attribute {name}")
                vars(value)[name] = attribute
        return value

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
                return self._find(node, enum.Enum)(trust.key(self.value(node["value"])))
            case "named tuple":
                kind, items = self._find(node, tuple), list(map(self.value, node["items"]))
                if len(items) != len(kind._fields):
                    raise Unreadable(f"its {kind.__name__} has {len(items)} fields, not {len(kind._fields)}")
                return tuple.__new__(kind, items)
        return CODECS[node["type"]].build(*map(self.value, node["items"]))

    def _find(self, node: dict[str, Any], base: type | None = None) -> Any:
        name = node["name"]
        if name not in self._named:
            self._named[name] = trust.find(name, self._weights_only)
        if base is not None and not issubclass(self._named[name], base):
            raise Unreadable(f"it uses {name} as a subclass of {base.__name__}, which it is not")
        return self._named[name]

    def _tensor(self, node: dict[str, Any]) -> Tensor:
        array = self._arrays[node["data"]]
        if node["data"] not in self._blocks:
            self._blocks[node["data"]] = Block(array, str(node.get("device", "cpu")))
        view = node.get("view") or (array.shape, dense(array.shape, array.dtype).strides, 0)
        tensor = self._blocks[node["data"]].tensor(dtype_named(array.dtype.name), *view)
        if "name" in node:
            tensor = Tensor._alias(self._find(node, Tensor), tensor)
        return tensor.requires_grad_(node.get("requires_grad", False))

    def _container(self, node: dict[str, Any]) -> Any:
        plain = {"list": list, "set": set, "dict": dict}.get(node["type"])
        made: Any = plain() if plain else trust.blank(self._find(node))
        if "id" in node:
            self._shared[node["id"]] = made
        if "factory" in node:
            collections.defaultdict.__init__(made, self.value(node["factory"]))
        if "items" in node:
            items = [self.value(item) for item in node["items"]]
            set.update(made, map(trust.key, items)) if isinstance(made, set) else list.extend(made, items)
        for key, value in node.get("entries", ()):
            trust.put(made, self.value(key), self.value(value))
        if "state" in node:
            trust.restore(made, self.value(node["state"]))
        return made
