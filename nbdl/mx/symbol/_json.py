"""MXNet's `-symbol.json`: nodes in order, each naming its inputs by position."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from nbdl.base.errors import error
from nbdl.formats import documents
from nbdl.formats.files import DAMAGE, Unreadable, damaged
from nbdl.formats.limits import MOST_SYMBOL_ELEMENTS, MOST_SYMBOL_OUTPUTS, MOST_SYMBOL_SIZE
from nbdl.mx._ops import OPERATORS
from nbdl.mx._ops.attributes import read_shape
from nbdl.mx.attribute import stored_as
from nbdl.mx.base import TYPE_FLAGS, MXNetError
from nbdl.mx.symbol._graph import Entry, Node, in_order

VERSION = 10901
_NEWER = 20000
"""MXNet 2 gave other meanings to shapes, and to operators of the same names."""
_DEPTH = 32
_POSITIONS = ("begin", "end", "scalar", "value", "low", "high", "a_min", "a_max", "start", "stop", "indices")
"""Attributes that are no sizes, and may be as large as they like."""
_FLAGS = {str(flag) for flag in range(-1, len(TYPE_FLAGS))}


def dumps(entries: Sequence[Entry]) -> str:
    nodes = in_order(entries)
    places = {node: i for i, node in enumerate(nodes)}

    def described(node: Node) -> dict[str, Any]:
        changed = [role in node.aux for role in node.roles] or [False] * len(node.inputs)
        inputs = [
            [places[source], i, int(flag)] for (source, i), flag in zip(node.inputs, changed, strict=True)
        ]
        attrs = {"attrs": dict(sorted(node.attrs.items()))} if node.attrs else {}
        return {
            "op": "null" if node.op is None else node.op.name,
            "name": node.name,
            **attrs,
            "inputs": inputs,
        }

    document = {
        "nodes": [described(node) for node in nodes],
        "arg_nodes": [i for i, node in enumerate(nodes) if node.op is None],
        "node_row_ptr": [0, *accumulate(len(node.outputs) for node in nodes)],
        "heads": [[places[node], i, 0] for node, i in entries],
        "attrs": {"mxnet_version": ["int", VERSION]},
    }
    text = json.dumps(document, indent=2)
    try:
        documents.check_size(len(text))
        _heads(document)
    except Unreadable as problem:
        raise error(MXNetError, f"this symbol's JSON could not be loaded again: {problem}") from None
    return text


def _expect(value: Any, kind: type, what: str) -> Any:
    if not isinstance(value, kind):
        raise Unreadable(f"expected {what} to be a {kind.__name__}, got {str(value)[:40]!r}")
    return value


def _entry(given: Any, nodes: Sequence[Node], what: str) -> Entry:
    if len(_expect(given, list, what)) not in (2, 3) or any(type(each) is not int for each in given):
        raise Unreadable(f"expected {what} to be [node, output, version], got {str(given)[:40]}")
    place, index = given[:2]
    if not 0 <= place < len(nodes):
        raise Unreadable(f"{what} is node {place}, and only {len(nodes)} nodes come before it")
    if not 0 <= index < len(nodes[place].outputs):
        raise Unreadable(f"{what} is output {index} of {nodes[place].name!r}, which has no such output")
    return nodes[place], index


def _check_sizes(name: str, settings: dict[str, Any]) -> None:
    for key, value in settings.items():
        sizes = [abs(n or 1) for n in (value if isinstance(value, tuple) else [value]) if isinstance(n, int)]
        large = max(sizes, default=0) > MOST_SYMBOL_SIZE or math.prod(sizes) > MOST_SYMBOL_ELEMENTS
        if large and key not in _POSITIONS:
            raise Unreadable(f"node {name!r} claims the absurd size {key}={str(value)[:80]}")


def _variable(name: str, attrs: dict[str, str]) -> Node:
    try:
        shape = read_shape(attrs.get("__shape__", "()"))
    except ValueError:
        shape = (None,)
    if None in shape or min(shape, default=0) < -1:
        raise Unreadable(f"variable {name!r} has the shape {attrs['__shape__'][:80]!r}")
    _check_sizes(name, {"shape": shape})
    if attrs.get("__dtype__", "0") not in _FLAGS:
        raise Unreadable(f"variable {name!r} has the unknown dtype number {attrs['__dtype__'][:40]!r}")
    if attrs.get("__storage_type__", "0") not in ("0", "-1"):
        raise Unreadable(f"variable {name!r} is sparse, and nbdl leaves out sparse storage")
    return Node(None, name, attrs)


def _node(given: Any, nodes: Sequence[Node]) -> Node:
    where = f"node {len(nodes)}"
    kind, name = (
        _expect(_expect(given, dict, where).get(key), str, f"the {key} of {where}") for key in ("op", "name")
    )
    # Files from before 1.0 keep an operator's attributes under "param", and the user's under "attr".
    parts = [
        _expect(given.get(key, {}), dict, f"the {key} of {name!r}") for key in ("param", "attr", "attrs")
    ]
    attrs = {stored_as(k): _expect(v, str, f"{k} of {name!r}") for part in parts for k, v in part.items()}
    listed = _expect(given.get("inputs"), list, f"the inputs of {name!r}")
    inputs = [_entry(each, nodes, f"an input of {name!r}") for each in listed]
    if kind == "null":
        if inputs:
            raise Unreadable(f"variable {name!r} has inputs")
        return _variable(name, attrs)
    if kind not in OPERATORS:
        raise Unreadable(
            f"node {name!r} is a {kind[:80]!r}, an operator that nbdl leaves out", "see docs/mxnet.md"
        )
    op = OPERATORS[kind]
    try:
        settings = op.read(parts[0] or attrs)
        _check_sizes(name, settings)
        node = Node(op, name, attrs, inputs, settings)
    except MXNetError as failure:
        raise Unreadable(f"node {name!r}: {vars(failure)['summary']}", vars(failure).get("fix", "")) from None
    except DAMAGE as failure:
        raise Unreadable(f"node {name!r}: {damaged(failure)}") from None
    if not inputs and None in (settings.get("shape") or ()):
        raise Unreadable(f"node {name!r} has the shape {settings['shape']}")
    if node.aux and len(inputs) == len(node.roles) - len(node.aux):  # as in files from before 0.9
        node.inputs += map(node.variable_for, node.aux)
    if len(node.inputs) != len(node.roles) if node.roles or not op.variadic else not inputs:
        raise Unreadable(
            f"node {name!r} has {len(inputs)} inputs, and {kind} takes {list(node.roles) or 'more'}"
        )
    return node


def _heads(document: Any) -> list[Entry]:
    match _expect(document, dict, "the whole").get("attrs"):
        case {"mxnet_version": [_, int(version)]} if version >= _NEWER:
            raise Unreadable(
                f"a newer MXNet wrote it, version {version // 10000}, and nbdl reads those of 1.x"
            )
    nodes: list[Node] = []
    outputs = 0
    for given in _expect(document.get("nodes"), list, '"nodes"'):
        nodes.append(_node(given, nodes))
        if (outputs := outputs + len(nodes[-1].outputs)) > MOST_SYMBOL_OUTPUTS:
            raise Unreadable(f"its nodes have more than the limit of {MOST_SYMBOL_OUTPUTS:,} outputs")
    heads = [_entry(each, nodes, "a head") for each in _expect(document.get("heads"), list, '"heads"')]
    if not heads:
        raise Unreadable("it has no heads")
    return heads


def _refusal(label: str, problem: Unreadable) -> Exception:
    return error(MXNetError, f"cannot load {label}: {problem}", problem.fix)


def loads(text: str | bytes) -> list[Entry]:
    if not isinstance(text, str | bytes):
        raise error(TypeError, f"load_json: expected JSON text, got {type(text).__name__}")
    try:
        return _heads(documents.parse(text, _DEPTH))
    except Unreadable as problem:
        raise _refusal("the symbol", problem) from None


def load(path: str | os.PathLike[str]) -> list[Entry]:
    label = repr(os.fspath(path))
    try:
        return _heads(documents.parse(documents.read(path), _DEPTH))
    except OSError as failure:
        raise _refusal(label, Unreadable(str(failure.strerror))) from None
    except Unreadable as problem:
        raise _refusal(label, problem) from None
