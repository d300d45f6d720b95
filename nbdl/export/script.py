"""Laying the kept statements out as imports, definitions and a `main()`."""

from __future__ import annotations

import ast
import itertools
import re
import textwrap
from collections import defaultdict
from collections.abc import Collection, Iterable

from nbdl.export import libraries
from nbdl.export.distribute import Additions
from nbdl.export.flags import NUMBER_OR_TEXT, Flag, find_flags
from nbdl.export.flow import Flow
from nbdl.export.magics import Translation
from nbdl.export.selection import Selection
from nbdl.export.state import BUILTINS
from nbdl.export.text import (
    DEFINITIONS,
    GONE,
    Statement,
    bound_name,
    bound_names,
    globals_within,
    in_scope,
    indent,
    loaded_names,
)
from nbdl.export.things import Effect

_IMPORTS = (ast.Import, ast.ImportFrom)
_BEFORE_IMPORTS = (
    "torch.alias",
    "sys.path",
    "os.environ",
    "os.chdir",
    "os.putenv",
    "os.system",
    "subprocess",
)
_COMMANDS = {"os.system", "subprocess.run", "subprocess.call", "subprocess.check_call"}
_RANDOMNESS = "# Kept because it draws random numbers, which changes those that follow."
_FAILING = "# Its cell failed in the notebook, but what it did until then counts."
_DOCSTRING = '"""Exported from a notebook by `nbdl export`. Run it with --help for its settings."""'


class Layout:
    def __init__(
        self,
        flow: Flow,
        chosen: Selection,
        translation: Translation,
        widgets: Collection[str],
        more: Additions,
    ) -> None:
        self._flow, self._facts, self._chosen, self._translation = flow, flow.facts, chosen, translation
        self._more = more
        self._kept = [each for each in chosen.kept if not isinstance(each.node, ast.Pass | ast.Global)]
        self.flags = find_flags(self._kept, flow.facts, widgets)
        self.options = [
            x for i, x in enumerate(self.flags) if all(x.names != y.names for y in self.flags[:i])
        ]
        self._used = set().union(*(loaded_names(each.node) for each in self._kept))
        self._names = self._used.union(*map(self._binds, self._kept))
        self._arguments = self._fresh("args", "options", "flags")
        self._header: list[Statement] = []
        self._definitions: list[Statement] = []
        self._body: list[Statement] = []
        self._place()
        self._shared = self._shared_names()

    def _binds(self, statement: Statement) -> set[str]:
        return self._facts[statement].binds | bound_names(statement.node)

    def _fresh(self, *choices: str) -> str:
        numbered = (f"{choices[0]}_{i}" for i in itertools.count(2))
        return next(name for name in itertools.chain(choices, numbered) if name not in self._names)

    def _place(self) -> None:
        """A statement moves above `main()` if it means the same there."""
        kept, above, bound = set(self._kept), set[Statement](), set[str]()
        imports = [i for i, each in enumerate(self._kept) if isinstance(each.node, _IMPORTS)]
        # Once `main()` has something that imports may depend on, those that follow stay there too.
        unknown_wait = all_wait = False
        for position, each in enumerate(self._kept):
            facts, node = self._facts[each], each.node
            names = facts.binds if isinstance(node, _IMPORTS) else self._binds(each)
            free = facts.needs & kept <= above and not names & bound
            aliases = "torch.alias" in facts.calls
            prepares = any(libraries.within(x, *_BEFORE_IMPORTS) for x in facts.calls) and bool(
                facts.effects & Effect.SETS
            )
            if isinstance(node, _IMPORTS):
                known = all(libraries.is_known(libraries.canonical(x)) for x in _modules(node))
                moves = node.names[0].name == "*" or (free and not all_wait and (known or not unknown_wait))
            elif prepares and facts.effects == Effect.SETS:
                early = not unknown_wait and position < max(imports, default=0)
                moves = free and (aliases or (early and not facts.calls & _COMMANDS))
            else:
                moves = free and not unknown_wait and _only_imports(node)
            if moves:
                self._header.append(each)
                above.add(each)
            elif free and isinstance(node, DEFINITIONS) and self._only_defines(each):
                self._definitions.append(each)
                above.add(each)
            else:
                self._body.append(each)
                names = names | loaded_names(node) & BUILTINS
                writes_code = facts.effects & Effect.SAVES and ".py" in each.text
                unknown_wait |= bool(prepares or writes_code)
                all_wait |= aliases
            bound |= names

    def _only_defines(self, statement: Statement) -> bool:
        facts = self._facts[statement]
        return not (facts.follows or facts.effects) and all(x.maker is statement for x in facts.changes)

    def _shared_names(self) -> list[str]:
        """The variables of `main()` that must be global, as they were in the notebook."""
        local = set().union(*(bound_names(each.node) for each in self._body))
        if any(self._facts[each].effects & Effect.DYNAMIC for each in self._kept):
            return sorted(local)
        wanted = set().union(*(bound_names(each.node) for each in (*self._header, *self._definitions)))
        so_far: set[str] = set()
        for each in self._kept:
            for node in in_scope(each.node):
                if isinstance(node, DEFINITIONS):
                    wanted |= globals_within(node) | {node.name}  # its own, so that it can be pickled
                elif isinstance(node, ast.Lambda) and each not in self._body:
                    wanted |= globals_within(node)
            early = loaded_names(each.node) - so_far  # as in `max = max(values)`
            wanted |= early if self._flow.star_imports else early & BUILTINS
            so_far |= bound_names(each.node)
        return sorted(local & wanted)

    def _text(self, statement: Statement) -> str:
        code, node = statement.code, statement.node
        if isinstance(node, _IMPORTS):
            text = self._import(statement, node)
        elif statement in self._chosen.shown:
            text = f"print({self._edited(statement)})"
        else:
            text = self._edited(statement)
        if not text:
            return ""
        lines = [
            *code.comments_above(node),
            f"{text}  {code.remark(node)}".rstrip(),
            *code.comments_below(node),
        ]
        return "\n".join(line for line in "\n".join(lines).rstrip().split("\n") if line.strip() != GONE)

    def _edited(self, statement: Statement) -> str:
        code = statement.code
        for flag in self.flags:
            if flag.statement is statement:
                code.replace(flag.node, flag.use(self._arguments))
        for each in in_scope(statement.node) if statement in self._body else ():
            match each:  # Python allows no annotation on a name that is declared global.
                case ast.AnnAssign(ast.Name(name) as target, hint, value) if name in self._shared:
                    if value is None:
                        code.replace(each, "pass")
                    else:
                        code.cut_after(target, hint)
        return code.rendered(statement.node)

    def _import(self, statement: Statement, node: ast.Import | ast.ImportFrom) -> str:
        wanted = [
            alias
            for alias in node.names
            if alias.name == "*" or (self._flow.imports[alias] and bound_name(alias) in self._used)
        ]
        if len(wanted) == len(node.names):
            return statement.text
        trimmed = (
            ast.Import(wanted) if isinstance(node, ast.Import) else ast.ImportFrom(node.module, wanted, 0)
        )
        return ast.unparse(trimmed) if wanted else ""

    def _paragraphs(self, statements: Iterable[Statement]) -> str:
        """One for each cell."""
        cells = []
        for _, group in itertools.groupby(statements, lambda each: each.code):
            texts, explained = [], False
            for each in group:
                draws = each in self._chosen.for_randomness
                text = self._text(each)
                if each in self._chosen.failing and text:
                    kind = each.cell.error if each.cell.error in BUILTINS else "Exception"
                    text = f"\n{_FAILING}\nwith contextlib.suppress({kind}):\n{indent(text.strip())}"
                texts.append(f"\n{_RANDOMNESS}\n{text.lstrip()}" if draws and not explained else text)
                explained = draws
            cells.append("\n".join(filter(None, texts)).strip("\n"))
        return "\n\n".join(filter(None, cells))

    def _is_hybrid(self, statement: Statement) -> bool:
        cells = self._translation.order
        here = (cells.index(statement.cell), statement.line) if statement.cell in cells else (-1, 0)
        switches = [on for cell, line, on in self._translation.hybrid if (cells.index(cell), line) < here]
        return bool(switches and switches[-1])

    def _main(self, name: str, parse: str) -> tuple[str, str]:
        package = next((bound_name(x) for x, full in self._flow.imports.items() if full == "nbdl"), "nbdl")
        package = package if package in self._used else "nbdl"
        parts = [f"global {line}" for line in textwrap.wrap(", ".join(self._shared), 76)]
        parts = ["\n".join(line.rstrip(",") for line in parts)]
        parts.append(f"{self._arguments} = {parse}()" if self.flags else f"{parse}()")
        parts.append(self._more.start)
        for hybrid, group in itertools.groupby(self._body, self._is_hybrid):
            text = self._paragraphs(group)
            parts.append(f"with {package}.hybrid():\n{indent(text)}" if hybrid and text else text)
        waits = (ast.Await, ast.AsyncFor, ast.AsyncWith)
        nodes = [x for each in self._body for x in in_scope(each.node)]
        is_async = any(isinstance(x, waits) or getattr(x, "is_async", False) for x in nodes)
        body = indent("\n\n".join(filter(None, [*parts, self._more.end])))
        return (
            f"{'async ' * is_async}def {name}():\n{body}",
            f"asyncio.run({name}())" if is_async else f"{name}()",
        )

    def _parser(self, name: str) -> tuple[str, str]:
        """Constants that definitions read are set outside `main()` too, for those who import the script."""
        by_variable: dict[str, list[Flag]] = defaultdict(list)
        for flag in self.options:
            by_variable[flag.variable].append(flag)
        above = set().union(*(bound_names(each.node) for each in (*self._header, *self._definitions)))
        constants, lines = [], ["parser = argparse.ArgumentParser(description=__doc__)"]
        if any(flag.value is None for flag in self.options):
            lines.insert(0, NUMBER_OR_TEXT)
        for flag in self.options:
            default = (
                ast.unparse(flag.node)
                if isinstance(flag.value, tuple)
                else flag.statement.code.segment(flag.node)
            )
            alone = len(by_variable[flag.variable]) == 1 and flag.variable not in {
                "parser",
                "number_or_text",
                *above,
                *BUILTINS,
            }
            if flag.variable in self._shared and alone and not flag.wrapped:
                constants.append(f"{flag.variable} = {default}")
                default = flag.variable
            lines.append(flag.declaration(default))
        return "\n".join(constants), f"def {name}():\n" + indent(
            "\n".join([*lines, "return parser.parse_args()"])
        )

    def text(self) -> str:
        parse = self._fresh("parse_args", "parse_flags")
        main, start = self._main(self._fresh("main", "run_notebook"), parse)
        constants, parser = self._parser(parse)
        futures = [x for x in self._flow.statements if getattr(x.node, "module", None) == "__future__"]
        header = [each for each in self._header if each not in futures]
        ours = [
            x
            for x in ("argparse", "asyncio", "contextlib", "nbdl")
            if re.search(rf"\b{x}\.(Arg|suppress|run\(|hybrid\()", main + parser + start)
        ]
        imports = [*(each.text for each in futures), *(f"import {x}" for x in ours if not self._imports(x))]
        commands = [
            f"#   {line}" for x in dict.fromkeys(self._translation.commands) for line in x.splitlines()
        ]
        parts = [
            _DOCSTRING,
            "\n".join(["# The notebook also ran these commands:", *commands]) if commands else "",
            "\n".join([*imports, *filter(None, (self._text(each).strip("\n") for each in header))]),
            self._more.imports,
            constants,
            *self._more.definitions,
            *(self._text(each).strip("\n") for each in self._definitions),
            parser,
            main,
            f'if __name__ == "__main__":\n    {start}\n',
        ]
        return "\n\n".join(filter(None, parts))

    def _imports(self, module: str) -> bool:
        aliases = (x for each in self._header if isinstance(each.node, ast.Import) for x in each.node.names)
        return module in self._used and any(bound_name(alias) == module for alias in aliases)


def _modules(node: ast.Import | ast.ImportFrom) -> list[str]:
    return [node.module or ""] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]


def _only_imports(node: ast.stmt) -> bool:
    """As `try: import a` with its handlers."""
    return isinstance(node, ast.Try) and all(isinstance(each, _IMPORTS) for each in node.body)
