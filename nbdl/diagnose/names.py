"""Naming modules and tensors as the user's code does."""

from __future__ import annotations

import ast
import bisect
import dis
from collections.abc import Iterator, Mapping
from functools import lru_cache
from types import CodeType
from typing import Any

from nbdl.base.fronts import ForeignLayer, unwrapped
from nbdl.base.sites import RawSite, Site
from nbdl.core import Tensor
from nbdl.nn import Module

LONGEST_LIST = 256
_STORES = {"STORE_FAST", "STORE_NAME", "STORE_GLOBAL", "STORE_DEREF"}
_PAIRS = {"STORE_FAST_LOAD_FAST": 1, "STORE_FAST_STORE_FAST": 2}
"""Python 3.13 joins two instructions into one. This is how many of the two are stores."""


class Names:
    """Looks objects up among the user's variables, by `id()`. It serves one snapshot."""

    def __init__(self, variables: Mapping[str, object]) -> None:
        self._by_ident: dict[int, str] = {}
        self._models: list[tuple[str, Any]] = []
        # A copy, since another thread may be defining variables. IPython's `_`, `_7` and so on are not names
        # that anyone chose.
        for name, value in list(variables.items()):
            if isinstance(name, str) and not name.startswith("_") and name not in ("In", "Out"):
                for path, each in _reached(name, value):
                    if self._by_ident.setdefault(id(each), path) is path and isinstance(
                        each, Module | ForeignLayer
                    ):
                        self._models.append((path, each))

    def of(self, thing: object) -> str:
        """Such as `w`, `layers[2]` or `model.blocks[2].fc.weight`, or "" if no variable leads to it."""
        # The parts of a model that is not being called are looked for only when one is met.
        while id(thing) not in self._by_ident and self._models:
            name, model = self._models.pop(0)
            for path, member in members(name, model):
                self._by_ident.setdefault(id(member), path)
        return self._by_ident.get(id(thing), "")


def _reached(name: str, value: Any) -> Iterator[tuple[str, object]]:
    value = unwrapped(value)
    kind = type(value)  # `isinstance` would ask a proxy for its class, and run its code
    if issubclass(kind, Module | ForeignLayer | Tensor):
        yield name, value
    elif kind in (list, tuple, dict) and len(value) <= LONGEST_LIST:
        for key, each in list(value.items() if kind is dict else enumerate(value)):
            each = unwrapped(each)
            learns = issubclass(type(each), Module | ForeignLayer) or (
                issubclass(type(each), Tensor) and each.requires_grad
            )
            if learns and type(key) in (int, str):
                yield f"{name}[{key!r}]", each


def members(name: str, model: Module) -> Iterator[tuple[str, Any]]:
    """The model's modules, parameters and buffers, each by its path from `name`."""
    for dotted, module in model.named_modules():
        path = name + "".join(
            f"[{part}]" if part.isdigit() else f".{part}" for part in dotted.split(".") if part
        )
        yield path, module
        for own, tensor in (*module._parameters.items(), *module._buffers.items()):
            if tensor is not None:
                yield f"{path}[{own}]" if own.isdigit() else f"{path}.{own}", tensor


def assigned_to(raw: RawSite | None, turn: int | None = None) -> str:
    """The variable that takes the value of the expression at this site, or "".

    The site of `q, k, v = x` runs an op for each of the three, and `turn` counts those.
    """
    if raw is None:
        return ""
    offsets, names, unpacked = _stores(raw[0])
    following = bisect.bisect(offsets, raw[1])
    if count := unpacked.get(following - 1):
        targets = names[following : following + count]
        return targets[turn % count] if turn is not None and all(targets) else ""
    return names[following] if following < len(names) else ""


@lru_cache(maxsize=256)
def _stores(code: CodeType) -> tuple[list[int], list[str], dict[int, int]]:
    """Each instruction's offset, the variable that it stores to, and how many values some of them unpack."""
    offsets, names, unpacked = list[int](), list[str](), dict[int, int]()
    second_half = False
    for instruction in dis.get_instructions(code):
        if instruction.opname == "UNPACK_SEQUENCE":
            unpacked[len(offsets)] = instruction.argval
        # Python 3.11 makes a call in two instructions, and a site may be at either.
        if instruction.opname != "EXTENDED_ARG" and not second_half:
            if stores := _PAIRS.get(instruction.opname):
                stored = instruction.argval[:stores]
            else:
                stored = [instruction.argval if instruction.opname in _STORES else ""]
            for name in stored:
                offsets.append(instruction.offset)
                names.append("" if name.startswith("_") else name)
        second_half = instruction.opname == "PRECALL"
    return offsets, names, unpacked


def spelling(site: Site | None) -> tuple[str, tuple[str, ...]]:
    """What the expression at this site calls, and its operands: "" for each that is not a plain name."""
    if site is None or site.col is None or site.end_lineno != site.lineno:
        return "", ()
    return _spelling(site.text.encode()[site.col : site.end_col].decode(errors="ignore"))


@lru_cache(maxsize=1024)
def _spelling(text: str) -> tuple[str, tuple[str, ...]]:
    def plain(node: ast.expr) -> str:
        if isinstance(node, ast.Attribute):
            return f"{owner}.{node.attr}".removeprefix("self.") if (owner := plain(node.value)) else ""
        return node.id if isinstance(node, ast.Name) else ""

    try:
        node = ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError, RecursionError):
        return "", ()
    if isinstance(node, ast.Call):
        method = f"….{node.func.attr}" if isinstance(node.func, ast.Attribute) else ""
        callee, operands = plain(node.func) or method, node.args
    else:
        callee, operands = "", [node.left, node.right] if isinstance(node, ast.BinOp) else []
    return callee, tuple(plain(each) for each in operands if not isinstance(each, ast.Constant))
