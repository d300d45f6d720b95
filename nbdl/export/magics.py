"""From IPython's language to Python, line for line."""

from __future__ import annotations

import ast
import re
import shlex
import textwrap
import warnings
from dataclasses import dataclass, field

from nbdl.export.cells import Cell, ExportError, Note, problem
from nbdl.export.text import DROPPED, GONE, Code, in_scope, parse

MODULES = ("contextlib", "os", "runpy", "subprocess")
"""That translations use."""
_TRANSPARENT = ("time", "capture", "prun")
"""Cell magics that run their body once, in the notebook's namespace."""
_WITHOUT_PERCENT = re.compile(r"\s*(pip|conda|cd|ls|cat|mkdir|rm|cp|mv|env|run|time|timeit|matplotlib) [^=(]")
_CHANGES_FILES = re.compile(r"\b(wget|curl|gdown|kaggle|git|unzip|tar|gunzip|gzip|cp|mv|ln)\s")
_EXPANDS = re.compile(r"\{([^{}]+)\}|\$([a-z_]\w*)")


@dataclass
class Translation:
    """What the cells of one notebook have needed so far."""

    notes: list[Note] = field(default_factory=list)
    commands: list[str] = field(default_factory=list)
    """Shell commands that were left out, and that the script may need to have been run."""
    order: list[Cell] = field(default_factory=list)
    hybrid: list[tuple[Cell, int, bool]] = field(default_factory=list)
    """The lines at which `%nbdl hybrid` goes on or off."""

    def translate(self, cell: Cell) -> Code:
        self.order.append(cell)
        try:
            code = self._python(cell)
            for _ in range(2):  # `%time` may hold another magic
                for node in ast.walk(code.tree):
                    if isinstance(node, ast.Call) and (new := self._line_magic(code, node)) is not None:
                        code.replace(node, new)
                    elif isinstance(node, ast.Import | ast.ImportFrom) and "tqdm" in code.segment(node):
                        code.replace(node, _for_a_terminal(code.segment(node)))
                code = code.edited()
            code = _with_one_namespace(code)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                compile(code.tree, "cell", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        except (SyntaxError, ValueError) as failure:
            raise _syntax_error(cell, failure) from None
        except MemoryError:  # Python's parser says so when its own stack is full.
            raise _syntax_error(cell, SyntaxError("an expression is nested too deeply")) from None
        return code

    def _python(self, cell: Cell) -> Code:
        lines = cell.source.split("\n")
        for at, line in enumerate(lines):
            if line.lstrip().startswith("%%"):
                name, _, options = line.strip()[2:].partition(" ")
                if name not in _TRANSPARENT:
                    return Code(cell, "\n" * at + self._cell_magic(cell, at + 1, name, options.strip()))
                self.notes.append(Note(f"%%{name} is left out, and its code stays", cell, at + 1))
                lines[at] = ""
            elif line.strip() and not line.lstrip().startswith("#"):
                break
        text = "\n".join(lines)
        try:
            return Code(cell, text)
        except SyntaxError:
            return Code(cell, _through_ipython(text))

    def _cell_magic(self, cell: Cell, line: int, name: str, options: str) -> str:
        body = "\n".join(cell.source.split("\n")[line:]).removesuffix("\n") + "\n"
        if name in ("writefile", "file") and (words := _words(options)):
            mode = "a" if {"-a", "--append"} & set(words) else "w"
            text = "\n".join(f"        {each!r}" for each in body.splitlines(keepends=True))
            return (
                f"with open({words[-1]!r}, {mode!r}, encoding='utf-8') as _file:\n    _file.write(\n{text})"
            )
        if name in ("bash", "sh"):
            if cell.forced:
                return f"subprocess.run([{name!r}, '-c', {body!r}], check=True)"
            self.commands += body.strip().split("\n") if _CHANGES_FILES.search(body) else []
        self._left_out(cell, line, f"%%{name}", name == "timeit")
        return ""

    def _left_out(self, cell: Cell, line: int, what: str, timed: bool = False) -> str:
        more = ": if its code changes a model or draws random numbers, the script's will differ" * timed
        self.notes.append(Note(f"`{what}` is left out{more}", cell, line, warning=timed))
        return f"{DROPPED}()"

    def _line_magic(self, code: Code, call: ast.Call) -> str | None:
        match call:
            case ast.Call(ast.Attribute(ast.Call(ast.Name("get_ipython")), method), arguments):
                texts = [str(each.value) for each in arguments if isinstance(each, ast.Constant)]
            case _:
                return None
        cell, line = code.cell, call.lineno
        if method in ("system", "getoutput") and len(texts) == 1:
            return self._shell(cell, line, texts[0].strip(), method == "getoutput")
        if method not in ("run_line_magic", "magic") or not texts:
            return None
        name, _, rest = " ".join(texts).strip().partition(" ")
        rest, words = rest.strip(), _words(rest)
        if name == "time" and rest:
            self.notes.append(Note("%time is left out, and its code stays", cell, line))
            return _through_ipython(rest).strip()
        if name == "pylab":
            return "import numpy as np; import matplotlib.pyplot as plt; from pylab import *"
        if name == "nbdl" and words[:1] == ["hybrid"]:
            self.hybrid.append((cell, line, words[-1] != "off"))
        if name == "nbdl":
            return f"{DROPPED}()"
        if name in ("env", "set_env") and (pair := re.fullmatch(r"(\w+)\s*[= ]\s*(.*)", rest)):
            return f"os.environ[{pair[1]!r}] = {_expanded(pair[2])}"
        bare = any(isinstance(each, ast.Expr) and each.value is call for each in ast.walk(code.tree))
        if name == "pwd" and not bare:
            return "os.getcwd()"
        if name == "env" and rest.isidentifier() and not bare:
            return f"os.environ[{rest!r}]"
        if name == "cd" and words and not words[-1].startswith("-"):
            folder = _expanded(" ".join(word for word in words if word != "-q"))
            return f"os.chdir(os.path.expanduser({folder}))" if "~" in rest else f"os.chdir({folder})"
        if name == "run" and len(words) == 1 and words[0].endswith(".py"):
            return f"globals().update(runpy.run_path({words[0]!r}, run_name='__main__'))"
        if name in ("mkdir", "cp", "mv"):
            return self._shell(cell, line, f"{name} {rest}", False)
        return self._left_out(cell, line, cell.quote(line), name == "timeit")

    def _shell(self, cell: Cell, line: int, command: str, captured: bool) -> str:
        words = _words(command)
        if captured:
            return f"subprocess.getoutput({_expanded(command)}).splitlines()"
        folders = [word for word in words[1:] if word != "-p"]
        if words[:1] == ["mkdir"] and folders and not re.search(r"[;&|<>*~,`]|\$[A-Z({]| -[^p]", command):
            return "; ".join(f"os.makedirs({_expanded(folder)}, exist_ok=True)" for folder in folders)
        if cell.forced:
            return f"subprocess.run({_expanded(command)}, shell=True, check=True)"
        if not _CHANGES_FILES.search(command) or "pip" in words:
            return self._left_out(cell, line, f"!{command}")
        self.commands.append(command)
        advice = "run it before the script, or tag the cell nbdl-keep"
        self.notes.append(Note(f"`!{command}` is left out: {advice}", cell, line))
        return f"{DROPPED}()"


def _with_one_namespace(code: Code) -> Code:
    """At the top of a cell the locals are the globals, which in `main()` they are not."""
    for node in in_scope(code.tree):
        match node:
            case ast.Call(ast.Name("locals" | "vars" | "dir" as name), [], []):
                code.replace(node, "sorted(globals())" if name == "dir" else "globals()")
    return code.edited()


def _for_a_terminal(statement: str) -> str:
    """An import of tqdm's bar for notebooks, changed to that of the bar that suits any place."""
    statement = re.sub(r"from tqdm\.(notebook|autonotebook)\b", "from tqdm.auto", statement)
    statement = re.sub(r"(?<=import )tqdm_notebook(?= as)", "tqdm", statement)
    statement = re.sub(r"(?<=import )tqdm_notebook$", "tqdm as tqdm_notebook", statement)
    return re.sub(r"(?<=import )tqdm\.notebook(?= as)", "tqdm.auto", statement)


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text, comments=True)
    except ValueError:
        return text.split()


def _expanded(text: str) -> str:
    """An expression for a magic's text, in which IPython fills in `{expression}` and `$name`."""
    values = []
    pieces = _EXPANDS.split(text)
    template = pieces[0].replace("{", "{{").replace("}", "}}")
    for braced, name, after in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        try:
            values.append(ast.unparse(ast.parse(braced or name, mode="eval")))
        except SyntaxError:
            return repr(text)
        template += "{}" + after.replace("{", "{{").replace("}", "}}")
    return f"{template!r}.format({', '.join(values)})" if values else repr(text)


def _through_ipython(text: str) -> str:
    """IPython's own translation, with the lines that it would drop or join kept."""
    from IPython.core.inputtransformer2 import TransformerManager

    def joined(match: re.Match[str]) -> str:
        return match[0].replace("\\\n", " ") + f"\n{GONE}" * match[0].count("\n")

    body = textwrap.dedent(text).lstrip("\n")
    blank = text.count("\n") - body.count("\n")
    if "\n" not in body.strip() and _WITHOUT_PERCENT.match(body):
        try:
            parse(body)
        except SyntaxError:
            body = f"%{body}"
    body = re.sub(r"(?m)^[ \t]*[!%](?:.*\\\n)+.*", joined, body)
    with warnings.catch_warnings(action="ignore"):
        return "\n" * blank + TransformerManager().transform_cell(body)


def _syntax_error(cell: Cell, failure: Exception) -> ExportError:
    line = min(getattr(failure, "lineno", None) or 1, cell.source.rstrip().count("\n") + 1)
    message = f"{type(failure).__name__}: {getattr(failure, 'msg', failure)}"
    return problem(cell, line, message, "correct it, or tag the cell nbdl-skip")
