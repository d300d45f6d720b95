"""Reads the data in a pickle, without Python's unpickler.

Even with `find_class` overridden, that one lets a file set attributes on whatever it may name, and allocate
what it likes. Here a call is looked up in a table of our own constructors, which check what they are given.
"""

from __future__ import annotations

import collections
import datetime
import enum
import pathlib
import pickletools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import NoneType
from typing import IO, Any

import numpy as np

from nbdl.formats import trust
from nbdl.formats.arrays import array_from, numpy_dtype
from nbdl.formats.files import AGAIN, Refused, Unreadable, expect, remaining
from nbdl.formats.guard import Guard, typed

_LITERALS = {"INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT", "UNICODE"}
_LITERALS |= {"BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "BINBYTES", "SHORT_BINBYTES", "BINBYTES8"}
_LITERALS |= {"BYTEARRAY8"}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_EMPTY = {"EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set}
_OLD_NAMES = {"__builtin__.": "builtins.", "copy_reg.": "copyreg.", "numpy.core.": "numpy._core."}
_OLD_NAMES |= {"builtins.long": "builtins.int", "builtins.xrange": "builtins.range"}
_OLD_NAMES |= {"builtins.unicode": "builtins.str", "pathlib._local.": "pathlib."}
_TEXT, _LISTED, _NUMBER = (str, bytes), (list, tuple), (int, float)
_BATCH = 1024
"""Opcodes that are counted at once."""

Calls = Mapping[str, tuple[type | None, Callable[..., Any]]]
"""By name: the class that the name stands for as a value, if there is one, and what a call of it does."""


class Unfinished:
    """Something of the reader's own, which may be an argument of its calls and never a part of the result."""


@dataclass(frozen=True)
class Function(Unfinished):
    make: Callable[..., Any]


class Arguments(tuple[Any, ...], Unfinished):
    """A tuple that holds something unfinished."""


class _Awaited(Unfinished):
    """A value that cannot be made until its state has been read."""

    def __init__(self, make: Callable[..., Any]) -> None:
        self.make = make
        self.value: Any = self


def finished(values: Any) -> Any:
    if any(isinstance(each, Unfinished) for each in values):
        raise Unreadable(
            "it is damaged, or holds a bare storage or a function that makes tensors or arrays",
            "in PyTorch, save the tensors themselves",
        )
    return values


def text_of(value: Any) -> str:
    """Python 2's strings arrive as bytes under `encoding="bytes"`."""
    return value.decode() if isinstance(expect(value, "a name", *_TEXT), bytes) else value


def _dtype(name: Any, *_: Any) -> _Awaited:
    def make(*state: Any) -> np.dtype:
        order, code = text_of(state[1]), text_of(name)
        if code in ("M8", "m8"):
            unit, count = expect(expect(state[8], "a time's unit", tuple)[1], "a time's unit", tuple)[:2]
            return numpy_dtype(f"{order}{code}[{count:d}{text_of(unit)}]")
        return numpy_dtype(f"{order}{code}")

    return _Awaited(make)


def _range(*ends: int) -> range:
    if any(each.bit_length() > 4096 for each in ends):  # Its length takes a long division.
        raise OverflowError("a range is too large")
    return range(*ends)


def _size(value: Any) -> int:
    """The steps that a copy of it takes."""
    if type(value) in (str, bytes, bytearray):
        return len(value) // 8
    return len(value) if type(value) in (list, tuple, dict, collections.OrderedDict) else 1


class _Bounded:
    """A file that never allocates for more bytes than it has."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._most, self.readline = file, remaining(file), file.readline

    def read(self, size: int) -> bytes:
        return self._file.read(min(size, self._most))


class Reader:
    """`find(name)` gives the value of a name that no table has, and `stored(id)` that of a persistent id."""

    def __init__(
        self,
        find: Callable[[str], Any],
        guard: Guard,
        calls: Calls | None = None,
        stored: Callable[[Any], Any] | None = None,
        encoding: str = "utf-8",
    ) -> None:
        self._find, self._guard, self._stored, self._encoding = find, guard, stored, encoding
        table = {**self._plain_calls(), **(calls or {})}
        self._names = {name: kind or Function(make) for name, (kind, make) in table.items()}
        self._makers = {kind: make for kind, make in table.values() if kind}
        self._blanks: dict[int, Any] = {}

    def _plain_calls(self) -> Calls:
        guard, raw, mapping = self._guard, self._raw, self._mapping
        deque, zone = collections.deque, datetime.timezone

        def array(*_: Any) -> _Awaited:
            return _Awaited(
                typed(
                    lambda _, shape, kind, fortran, data: array_from(raw(data), kind, shape, fortran),
                    "an array",
                    int,
                    tuple,
                    None,
                    (bool, int),
                    None,
                )
            )

        def sliced(*ends: Any) -> slice:
            guard.chains.link(made := slice(*finished(ends)), ends)
            return made

        classes: dict[Any, tuple[Any, ...]] = {
            bytes: (lambda data=b"": raw(data), None),
            bytearray: (lambda data=b"": bytearray(raw(data)), None),
            complex: (complex, _NUMBER, _NUMBER),
            frozenset: (lambda items=(): frozenset(map(guard.key, items)), _LISTED),
            range: (_range, int, int, int),
            set: (lambda items=(): guard.extend(set(), items), _LISTED),
            slice: (sliced, None, None, None),
            collections.Counter: (lambda entries=(): mapping(collections.Counter(), entries), dict),
            collections.OrderedDict: (lambda entries=(): mapping(collections.OrderedDict(), entries), None),
            collections.defaultdict: (collections.defaultdict, None),
            deque: (lambda items=(), most=None: guard.extend(deque((), most), items), _LISTED, None),
            datetime.date: (lambda data: datetime.date(raw(data)), None),  # type: ignore[arg-type, call-arg]
            datetime.datetime: (
                lambda data, *where: datetime.datetime(raw(data), *where),  # type: ignore[arg-type]
                None,
                None,
            ),
            datetime.timedelta: (datetime.timedelta, int, int, int),
            zone: (zone, datetime.timedelta, (str, NoneType)),
            np.dtype: (_dtype, _TEXT, None, None),
        }
        return {
            **{
                trust.name_of(kind): (kind, typed(make, f"a {kind.__name__}", *kinds))
                for kind, (make, *kinds) in classes.items()
            },
            "_codecs.encode": (None, lambda text, _="latin1": str.encode(text, "latin1")),
            "pathlib.PosixPath": (pathlib.Path, pathlib.Path),
            "pathlib.WindowsPath": (pathlib.Path, pathlib.Path),
            "numpy.ndarray": (np.ndarray, array),
            "numpy._core.multiarray._reconstruct": (None, array),
            "numpy._core.multiarray.scalar": (None, lambda kind, data: array_from(raw(data), kind, ())[()]),
            "numpy._core.numeric._frombuffer": (
                None,
                lambda data, kind, shape, order: array_from(raw(data), kind, shape, text_of(order) == "F"),
            ),
        }

    def _raw(self, data: Any) -> bytes:
        if type(data) is str:  # Python 2 had one type for text and bytes.
            return data.encode(self._encoding)
        return bytes(expect(data, "data", bytes, bytearray))

    def _mapping(self, made: Any, entries: Any) -> Any:
        expect(entries, "a dictionary's entries", dict, *_LISTED)
        for pair in entries.items() if isinstance(entries, dict) else entries:
            self._guard.put(made, *expect(pair, "a dictionary's entry", *_LISTED))
        return made

    def read(self, file: IO[bytes]) -> Any:
        """The next pickle in the file."""
        stack: list[Any] = []
        marks: list[int] = []
        memo: dict[int, Any] = {}

        def marked() -> list[Any]:
            start = marks.pop()
            items, stack[start:] = stack[start:], []
            return items

        def top(count: int) -> list[Any]:
            return [stack.pop() for _ in range(count)][::-1]

        for code, argument in self._opcodes(file):
            match code:
                case "BINPUT" | "LONG_BINPUT" | "PUT" | "MEMOIZE":
                    memo[len(memo) if argument is None else argument] = stack[-1]
                case "BINGET" | "LONG_BINGET" | "GET":
                    found = memo[argument]
                    stack.append(found.value if isinstance(found, _Awaited) else found)
                case _ if code in _LITERALS:
                    stack.append(argument)
                case _ if code in _CONSTANTS:
                    stack.append(_CONSTANTS[code])
                case _ if code in _EMPTY:
                    stack.append(_EMPTY[code]())
                case "BINSTRING" | "SHORT_BINSTRING" | "STRING":
                    stack.append(self._old_text(argument.encode("latin1")))
                case "MARK":
                    marks.append(len(stack))
                case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                    items = marked() if code == "TUPLE" else top(int(code[-1]))
                    is_data = not any(isinstance(each, Unfinished) for each in items)
                    stack.append(tuple(items) if is_data else Arguments(items))
                case "LIST":
                    stack.append(finished(marked()))
                case "FROZENSET":
                    stack.append(frozenset(map(self._guard.key, finished(marked()))))
                case "APPEND" | "APPENDS" | "ADDITEMS":
                    items = finished(top(1) if code == "APPEND" else marked())
                    self._guard.extend(stack[-1], items)
                case "DICT" | "SETITEM" | "SETITEMS":
                    items = finished(top(2) if code == "SETITEM" else marked())
                    stack += [{}] if code == "DICT" else []
                    self._mapping(stack[-1], list(zip(items[::2], items[1::2], strict=True)))
                case "GLOBAL" | "STACK_GLOBAL":
                    stack.append(self._named(".".join(top(2) if argument is None else argument.split(" "))))
                case "REDUCE" | "NEWOBJ":
                    stack.append(self.call(*top(2)))
                case "BUILD":
                    target, state = top(2)
                    stack.append(self._built(target, *finished([state])))
                case "BINPERSID" if self._stored is not None:
                    stack.append(self._stored(stack.pop()))
                case "POP":
                    stack.pop()
                case "PROTO" | "FRAME" | "STOP" | "READONLY_BUFFER":
                    pass
                case _:
                    raise Refused(f"it uses the pickle opcode {code}, which is not for plain data")
        if len(stack) != 1 or marks:
            raise Unreadable("it is damaged: its pickle does not end with one value", AGAIN)
        return finished(stack)[0]

    def _opcodes(self, file: IO[bytes]) -> Iterator[tuple[str, Any]]:
        try:
            for count, (opcode, argument, _) in enumerate(pickletools.genops(_Bounded(file))):  # type: ignore[arg-type]
                if not count % _BATCH:
                    self._guard.spend(_BATCH)
                yield opcode.name, argument
        except ValueError as failure:
            state = "damaged" if remaining(file) else "truncated"
            raise Unreadable(f"it is {state} ({failure})", AGAIN) from None

    def _old_text(self, raw: bytes) -> Any:
        try:
            return raw.decode(self._encoding)
        except (UnicodeDecodeError, LookupError):  # `encoding="bytes"` names no codec.
            return raw

    def _named(self, name: str) -> Any:
        self._guard.spend(_size(name))
        for old, new in _OLD_NAMES.items():
            if name.startswith(old):
                name = new + name.removeprefix(old)
        if name not in self._names:
            self._names[name] = self._find(name)
        return self._names[name]

    def call(self, function: Any, arguments: Any) -> Any:
        self._guard.spend(sum(map(_size, expect(arguments, "a call's arguments", tuple, Arguments))))
        if isinstance(function, Function):
            return function.make(*arguments)
        if isinstance(function, type) and function in self._makers:
            return self._makers[function](*arguments)
        if not finished(arguments):
            made = trust.blank(function)
            self._blanks[id(made)] = made
            return made
        if isinstance(function, type) and issubclass(function, enum.Enum):
            return trust.member(function, *arguments)
        if isinstance(function, type) and trust.is_named_tuple(function):
            return trust.named_tuple(function, arguments)
        raise trust.call_refused(function)

    def _built(self, target: Any, state: Any) -> Any:
        if isinstance(target, _Awaited):
            self._guard.spend(sum(map(_size, expect(state, "an array's state", tuple))))
            target.value = target.make(*state)
            return target.value
        # Anything else, such as a class, is shared with the rest of the process.
        if not isinstance(target, collections.OrderedDict) and id(target) not in self._blanks:
            raise Refused(f"it sets the state of a {type(target).__name__}; nothing in the file was run")
        trust.restore(target, state, self._guard)
        return target
