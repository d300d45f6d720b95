"""Top-level constants as options of the command line."""

from __future__ import annotations

import ast
import keyword
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from nbdl.export.text import Statement, bound_names
from nbdl.export.things import Facts

_FRACTIONAL = re.compile(
    r"(^|_)(lr|wd|rate|decay|drop\w*|momentum|alpha|beta\d?|gamma|eps|temperature|clip)$"
)
"""Settings that take fractions, though the notebook may have given one as 0 or 1."""
_WIDGET_SUFFIX = re.compile(r"_(w|widget|slider|dropdown|checkbox|box|input|text|picker|select|choice)$")
_LONGEST_TEXT = 200
NUMBER_OR_TEXT = """\
def number_or_text(text):
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(text)
    return text
"""
"""The type of a flag whose default is None."""


@dataclass
class Flag:
    variable: str
    statement: Statement
    node: ast.expr
    """The constant."""
    value: Any
    names: list[str]
    wrapped: bool = False
    """Whether the variable is made from it, as by `Path("data")`."""

    @property
    def attribute(self) -> str:
        return self.names[0]

    def declaration(self, default: str) -> str:
        many = isinstance(self.value, list | tuple)
        kinds = {type(each) for each in (self.value if many else [self.value])}
        fractional = float in kinds or (int in kinds and _FRACTIONAL.search(self.variable.lower()))
        parts = [repr(f"--{name.strip('_').replace('_', '-')}") for name in self.names]
        if self.attribute.endswith("_"):
            parts.append(f"dest={self.attribute!r}")
        if kinds == {bool}:
            parts.append("action=argparse.BooleanOptionalAction")
        elif self.value is None:
            parts.append("type=number_or_text")
        elif kinds != {str}:
            parts.append("type=float" if fractional else "type=int")
        remark = self.statement.code.remark(self.statement.node).lstrip("# ").replace("%", "%%")
        described = f"{remark} (default: %(default)s)" if remark else "default: %(default)s"
        parts += ["nargs='+'"] * many + [f"default={default}", f"help={described!r}"]
        return f"parser.add_argument({', '.join(parts)})"

    def use(self, arguments: str) -> str:
        text = f"{arguments}.{self.attribute}"
        return f"tuple({text})" if isinstance(self.value, tuple) else text


def _constant(node: ast.expr) -> Any:
    """None for None too."""
    match node:
        case ast.Constant(str(text)):
            return text if len(text) <= _LONGEST_TEXT and node.lineno == node.end_lineno else None
        case ast.Constant(int() | float() as number):
            return number
        case ast.Call(ast.Name("Path") | ast.Attribute(_, "Path"), [ast.Constant(str(text))], []):
            return text
        case ast.UnaryOp(ast.USub(), operand) if isinstance(number := _constant(operand), int | float):
            return number
        case ast.BinOp(left, operator, right):  # Only the type matters.
            kinds = {type(_constant(left)), type(_constant(right))}
            fraction = isinstance(operator, ast.Div) or (
                isinstance(operator, ast.Pow) and "-" in ast.unparse(right)
            )
            return (1.0 if float in kinds or fraction else 1) if kinds <= {int, float} else None
        case ast.List(items) | ast.Tuple(items) if 0 < len(items) <= 8:
            values = [_constant(item) for item in items]
            types = {type(value) for value in values}
            if types <= {int, float} or (types == {str} and all(isinstance(x, ast.Constant) for x in items)):
                return values if isinstance(node, ast.List) else tuple(values)
    return None


def _constants(node: ast.stmt) -> Iterator[tuple[str, ast.expr]]:
    match node:
        case ast.Assign([ast.Name(name), *_], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
            pairs = [(name, value)]
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
            pairs = [
                (x.id, value) for x, value in zip(targets, values, strict=True) if isinstance(x, ast.Name)
            ]
        case _:
            pairs = []
    return (
        (name, value) for name, value in pairs if _constant(value) is not None or ast.unparse(value) == "None"
    )


def find_flags(
    kept: list[Statement], facts: Mapping[Statement, Facts], widgets: Collection[str]
) -> list[Flag]:
    """A variable that other code changes, such as a running total, is no setting."""
    found = [(each, name, value) for each in kept for name, value in _constants(each.node)]
    settings = {(each, name) for each, name, _ in found}
    changing = {
        name for x in kept for name in facts[x].binds | bound_names(x.node) if (x, name) not in settings
    }
    changed = {thing.maker for each in kept for thing in facts[each].changes if thing.maker is not each}
    read = set().union(*(facts[each].reads for each in kept))
    flags, taken = list[Flag](), Counter(["help"])
    for each, name, value in found:
        constant, wrapped = _constant(value), isinstance(value, ast.Call)
        value = value.args[0] if isinstance(value, ast.Call) else value
        varies = name in changing or (isinstance(constant, list) and each in changed)
        if (
            name.startswith("_")
            or name not in read
            or (varies and not name.isupper() and name not in widgets)
        ):
            continue
        if twin := next(
            (x for x in flags if x.variable == name and ast.dump(x.node) == ast.dump(value)), None
        ):
            flags.append(Flag(name, each, value, constant, twin.names, wrapped))  # set again, to the same
            continue
        plain = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower().strip("_")
        names = []
        for option in dict.fromkeys([_WIDGET_SUFFIX.sub("", plain) if name in widgets else plain, plain]):
            stem = option
            while taken[option] or (isinstance(constant, bool) and taken[f"no_{option}"]):
                taken[stem] += 1
                option = f"{stem}_{taken[stem]}"
            taken.update([option, f"no_{option}"] if isinstance(constant, bool) else [option])
            names.append(option + "_" * keyword.iskeyword(option))
        flags.append(Flag(name, each, value, constant, names, wrapped))
    return flags
