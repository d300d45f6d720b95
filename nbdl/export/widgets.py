"""A widget that holds a setting becomes a constant, and `widget.value` becomes its name."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Sequence
from typing import Any

from nbdl.export.cells import Cell
from nbdl.export.text import DROPPED, SCOPES, Code, bound_names, globals_within, literal

_NUMBERS = re.compile(r"(Bounded)?(Int|Float)(Log|Range)?(Slider|Text)")
_CHOICES = ("Dropdown", "RadioButtons", "Select", "SelectionSlider", "ToggleButtons")
_EMPTY = {"Checkbox": False, "ToggleButton": False, "Text": "", "Textarea": "", "Combobox": ""}


class Widgets:
    def __init__(self, states: Sequence[dict[str, Any]]) -> None:
        self._states = states
        self._values: dict[str, str] = {}
        """The source of each widget's value, for the names that hold one at this point."""
        self.names: set[str] = set()

    def rewrite(self, codes: list[Code]) -> list[Code]:
        if not any("ipywidgets" in code.text for code in codes):
            return codes
        rewritten = []
        for code in codes:
            for name, value in code.cell.widgets.items():
                if self._values.get(name, literal(value)) != literal(value):  # the user has moved it
                    self._values[name] = literal(value)
                    text = f"{name} = {literal(value)}"
                    rewritten.append(Code(Cell(text, f"the widget {name}"), text))
            for statement in code.tree.body:
                self._statement(code, statement)
            rewritten.append(code.edited())
        # A function may be defined before the widget that it reads.
        for code in rewritten:
            for scope in ast.walk(code.tree):
                if isinstance(scope, SCOPES):
                    self._uses(code, scope, self.names & globals_within(scope), only_values=True)
        return [code.edited() for code in rewritten]

    def _statement(self, code: Code, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign([ast.Name(name)], ast.Call() as call) if value := self._value(code, call):
                self._values[name] = value
                self.names.add(name)
                code.replace(call, value)
                return
            case ast.Assign([ast.Name(name)], ast.Attribute(ast.Name(same), "value")) if name == same:
                if self._values.pop(name, None):
                    code.replace(statement, "pass")
                return
        held = set(self._values)
        self._uses(
            code, statement, held & globals_within(statement) if isinstance(statement, SCOPES) else held
        )
        for name in bound_names(statement):
            self._values.pop(name, None)

    def _uses(self, code: Code, tree: ast.AST, names: set[str], only_values: bool = False) -> None:
        for node in ast.walk(tree):
            match node:
                case ast.Attribute(ast.Name(name), "value") if name in names:
                    code.replace(node, name)
                case ast.Name(name, ast.Load()) if name in names and not only_values:
                    code.replace(node, DROPPED)

    def _value(self, code: Code, call: ast.Call) -> str | None:
        kind = ast.unparse(call.func).rpartition(".")[2]
        number = _NUMBERS.fullmatch(kind)
        if not (number or kind in _CHOICES or kind in _EMPTY):
            return None
        given = {each.arg: each.value for each in call.keywords}
        if call.args:
            given["value"] = call.args[0]
        known = {name: _constant(node) for name, node in given.items()}
        options = known.get("options") or []
        options = list(options.items() if isinstance(options, dict) else options)
        options = [each[1] if isinstance(each, tuple) and len(each) == 2 else each for each in options]
        saved = [
            state
            for state in self._states
            if state.get("_model_name") == f"{kind}Model"
            and state.get("description", "") == (known.get("description") or "")
        ]
        state = saved[0] if len(saved) == 1 else {}
        if "value" in state:
            value = state["value"]
        elif isinstance(state.get("index"), int) and 0 <= state["index"] < len(options):
            value = options[state["index"]]
        elif "value" in given:
            if (value := known["value"]) is None:
                return f"({code.segment(given['value'])})"
        elif kind in _CHOICES:
            if not options:
                return f"list({code.segment(given['options'])})[0]" if "options" in given else "None"
            value = options[known.get("index") or 0]
        elif number is None:
            value = _EMPTY[kind]
        elif number[3] == "Log":
            value = (known.get("base") or 10) ** min(max(known.get("min") or 0, 0), known.get("max") or 4)
        elif number[3] == "Range":
            return None
        else:
            value = max(known.get("min") or 0, 0)
        if number and isinstance(value, int | float) and abs(value) <= sys.float_info.max:
            value = int(value) if number[2] == "Int" else float(value)
        return literal(value)


def _constant(node: ast.expr) -> Any:
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return None
