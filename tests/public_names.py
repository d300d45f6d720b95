"""The public names with their signatures, and the commands' options, as `stored/public-names.txt` pins them.

`python -m tests.public_names` writes that file again. It refuses if that would break a caller.
"""

import ast
import contextlib
import inspect
import io
import re
import sys
from pathlib import Path
from types import ModuleType

import nbdl
import nbdl.vision.transforms.v2
from nbdl import cli

PINNED = Path(__file__).parent / "stored/public-names.txt"
# What `__all__` leaves out, so that a star import stays light and hides nothing.
UNLISTED = {"nbdl": ["inspect", "mx"], "nbdl.mx": ["np", "npx", "viz"], "nbdl.vision.transforms": ["v2"]}
COMMANDS = ["", "lab", "run", "info", "export"]


class _Text(str):
    __repr__ = str.__str__


def _default(value):
    if value is inspect.Parameter.empty:
        return value
    if isinstance(value, nbdl.dtype | nbdl.memory_format | nbdl.layout):
        return _Text(repr(value).rpartition(".")[2])
    try:
        return value if ast.literal_eval(repr(value)) == value else _Text("...")
    except (ValueError, SyntaxError):
        return _Text(repr(value) if isinstance(value, float) else "...")


def signature(function):
    """Without annotations, and with `...` for a default that has no literal."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (ValueError, TypeError):
        return "(*args, **kwargs)"
    plain = [each.replace(annotation=each.empty, default=_default(each.default)) for each in parameters]
    return str(inspect.Signature(plain))


def _is_ours(value):
    return getattr(value, "__module__", "").partition(".")[0] == "nbdl"


def _members(kind, public):
    """Its own, and those of bases that have no public name."""
    listed = {each for base in kind.__mro__[1:] if base in public for each in base.__mro__}
    names = {name for base in kind.__mro__ if base not in listed and _is_ours(base) for name in vars(base)}
    special = {
        name
        for name in names
        if name.endswith("__") and inspect.isfunction(inspect.getattr_static(kind, name))
    }
    return sorted({name for name in names if name[0] != "_"} | special & _OPERATORS)


_OPERATORS = {
    f"__{side}{name}__"
    for name in "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()  # noqa: SIM905
    for side in ("", "r", "i")
} | {
    f"__{name}__"
    for name in ("call", "len", "iter", "getitem", "setitem", "contains", "enter", "neg", "invert")
}


def names():
    """Each public path with its object. A module is entered by its first path alone."""
    found, waiting = {}, [("nbdl", nbdl)]
    for path, module in waiting:
        for name in sorted({*vars(module).get("__all__", ()), *UNLISTED.get(path, ())}):
            found[f"{path}.{name}"] = value = getattr(module, name)
            if isinstance(value, ModuleType) and all(value is not each for _, each in waiting):
                waiting.append((f"{path}.{name}", value))
    return found


def describe(value, public):
    if isinstance(value, ModuleType):
        return " module"
    if not inspect.isclass(value):
        return signature(value) if callable(value) else ""
    bases = [x for x in value.__mro__[1:-1] if x in public or x.__module__ == "builtins"]
    return signature(value) + "".join(f" is {public.get(base, base.__name__)}" for base in bases)


def options(command):
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(SystemExit):
        cli.main([*command.split(), "--help"])
    heads = re.findall(r"^  (-.*?)(?:  |$)", printed.getvalue(), re.MULTILINE)
    return sorted(option for head in heads for option in re.findall(r"(?<![\w-])--?[a-z][\w-]*", head))


def _classes(found):
    return {value: path for path, value in reversed(found.items()) if inspect.isclass(value)}


def current():
    found = names()
    public = _classes(found)
    lines = {
        f"nbdl {command} {each}".replace("  ", " "): "" for command in COMMANDS for each in options(command)
    }
    for path, value in found.items():
        lines[path] = describe(value, public)
        for name in _members(value, public) if inspect.isclass(value) and public[value] == path else ():
            lines[f"{path}.{name}"] = describe(getattr(value, name, None), public)
    return lines


def pinned():
    return dict(line.partition("\t")[::2] for line in PINNED.read_text(encoding="utf-8").splitlines())


def _parameters(text):
    """The names by position, those by keyword, the defaults, and which of `*` and `**` it has."""
    spec = ast.parse(f"def f{text}: ...").body[0].args
    ordered, only = [x.arg for x in spec.posonlyargs + spec.args], [x.arg for x in spec.kwonlyargs]
    defaults = [
        *zip(ordered[::-1], spec.defaults[::-1], strict=False),
        *zip(only, spec.kw_defaults, strict=True),
    ]
    named = {*ordered[len(spec.posonlyargs) :], *only} - {"self"}
    stars = {star for star, has in (("*", spec.vararg), ("**", spec.kwarg)) if has}
    return (
        ordered,
        named,
        dict.fromkeys(ordered + only) | {x: y and ast.unparse(y) for x, y in defaults},
        stars,
    )


def accepts(new, old):
    """Whether every call that fitted the old signature means the same under the new one."""
    (order, named, defaults, stars), (old_order, old_named, old_defaults, old_stars) = map(
        _parameters, (new, old)
    )
    if len(order) < len(old_order) or not (old_named <= named and old_stars <= stars):
        return False
    renamed = dict(zip(order, old_order, strict=False))
    if any(now != was and was in old_named for now, was in renamed.items()):
        return False
    if "*" in old_stars and len(order) > len(old_order):
        return False
    for name, default in defaults.items():
        was = renamed.get(name, name)
        if (default is None) if was not in old_defaults else old_defaults[was] not in (None, default):
            return False
    return True


def _resolve(path):
    """A member that has moved to a base is still there."""
    value = nbdl
    for name in path.split(".")[1:]:
        value = getattr(value, name)
    return value


def breaks(before, now):
    public = _classes(names())
    for path, old in before.items():
        if (new := now.get(path)) is None:
            try:
                new = describe(_resolve(path), public) if " " not in path else None
            except AttributeError:
                new = None
        if new is None:
            yield f"{path} is gone"
        elif new != old:
            (call, *bases), (old_call, *old_bases) = new.split(" is "), old.split(" is ")
            calls = call.startswith("(") and old_call.startswith("(") and accepts(call, old_call)
            if not (calls and set(old_bases) <= set(bases)):
                yield f"{path}{old} has become {path}{new}"


if __name__ == "__main__":
    lines = current()
    if broken := list(breaks(pinned(), lines)):
        sys.exit("\n".join(["These changes would break programs:", *broken]))
    text = "".join(f"{path}\t{lines[path]}".rstrip() + "\n" for path in sorted(lines))
    PINNED.write_text(text, encoding="utf-8")
