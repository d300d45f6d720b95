"""The stand-in has only what nbdl uses of CuPy. Here all of that is held against the installed package."""

import ast
import contextlib
import ctypes
import importlib.util
import inspect
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nbdl
from nbdl.compiler.cuda import host
from nbdl.ops.spec import FLOAT32, Spec
from tests.gpu import standin
from tests.gpu.standin import cuda, functions, memory, raw, ufuncs

cupy = pytest.importorskip("cupy")


@pytest.fixture(scope="module", autouse=True)
def _bindings(tmp_path_factory):
    """A binding that is linked to cuBLAS or NCCL imports only beside it. Empty functions will do here."""
    folder = tmp_path_factory.mktemp("libraries")
    for name in "cublas", "nccl":
        module = f"cupy_backends.cuda.libs.{name}"
        with contextlib.suppress(ImportError):
            getattr(importlib.import_module("cupy_backends.cuda.libs"), name)  # loads the real one, if any
        try:
            importlib.import_module(module)  # from CuPy 14.3, cuBLAS is needed only at the first call
            continue
        except ImportError:
            binary = Path(importlib.util.find_spec(module).origin).read_bytes()
        if not shutil.which("gcc"):
            pytest.skip(f"it needs {name}'s library, or gcc")
        library = re.search(rf"lib{name}\.so\.\d+".encode(), binary)[0].decode()
        symbols = set(re.findall(rf"\0({name}[A-Z]\w+)(?=\0)".encode(), binary))
        (versions := folder / "versions").write_text(f"{library} {{ global: *; }};")
        options = [f"-Wl,-soname,{library},--version-script,{versions}", "-o", folder / library]
        source = b"".join(b"int %s() { return 0; }\n" % symbol for symbol in symbols)
        subprocess.run(["gcc", "-shared", "-fPIC", *options, "-xc", "-"], input=source, check=True)
        ctypes.CDLL(folder / library)
        importlib.import_module(module)


def real(path):
    path = re.sub(r"^cupy\.cuda\.(?=nccl|cublas)", "cupy_backends.cuda.libs.", path)
    found = importlib.import_module(path.split(".")[0])
    for name in path.split(".")[1:]:
        try:
            found = getattr(found, name)
        except AttributeError:
            if not inspect.ismodule(found):
                raise
            found = importlib.import_module(f"{found.__name__}.{name}")
    return found


def parameters(function):
    """Names that can be passed by position, in order, and all names. None if it takes anything."""
    if inspect.isclass(function):
        function = function.__init__ if function.__init__.__doc__ != object.__init__.__doc__ else function
    head = re.match(r"[\w.]+\((.*?)\)(?: ->.*)?$", (function.__doc__ or "").partition("\n")[0])
    try:
        found = list(inspect.signature(function).parameters.values())
    except ValueError:
        assert head, f"{function} has no signature"
        parts = [each.partition("=")[0].partition(":")[0].split()[-1] for each in head[1].split(", ") if each]
        parts = [each for each in parts if each != "self"]
        return parts[: parts.index("*")] if "*" in parts else parts, set(parts)
    found = [each for each in found if each.name != "self"]
    if any(each.kind is each.VAR_POSITIONAL for each in found):
        return None
    return [each.name for each in found if each.kind <= each.POSITIONAL_OR_KEYWORD], {p.name for p in found}


def assert_takes(ours, theirs, path):
    own = parameters(ours)
    if own and own[1] and (given := parameters(theirs)):
        assert own[0] == given[0][: len(own[0])], path
        assert own[1] <= given[1], path


MEMBERS = {
    f"{module}.{name}": member
    for module, members in standin.MODULES.items()
    for name, member in vars(members).items()
    if not name.startswith("__") and not inspect.ismodule(member)
}


@pytest.mark.parametrize("path", MEMBERS)
def test_the_real_one_has_it_with_these_arguments(path):
    ours, theirs = MEMBERS[path], real(path)
    if isinstance(ours, int):
        assert ours == theirs
    elif isinstance(ours, ufuncs.ufunc):
        assert ours.nin == theirs.nin
        loops = {each.partition("->")[0] for each in theirs.types}
        for code in ours._takes:
            compares = theirs.types[0].endswith("?") and theirs.types[-1].endswith("?")
            widened = compares and code != (wide := {"i": "q", "u": "Q"}.get(np.dtype(code).kind, code))
            widened = widened and wide * ours.nin in loops
            assert widened or code * ours.nin in loops, code
    elif inspect.isclass(ours) and issubclass(ours, BaseException):
        assert issubclass(theirs, ours.__base__)
    elif ours is not memory.MemoryPointer:
        assert_takes(ours, theirs, path)


CLASSES = {
    "cupy.ndarray": standin.cupy.ndarray,
    "cupy.cuda.MemoryPool": functions.MemoryPool,
    "cupy.cuda.Graph": raw.Graph,
    "cupy.RawModule": raw.RawModule,
    **{f"cupy.cuda.{name}": getattr(cuda, name) for name in ("Device", "Event", "MemoryHook", "Stream")},
}


@pytest.mark.parametrize("path", CLASSES)
def test_the_real_class_has_these_methods(path):
    for name, ours in vars(CLASSES[path]).items():
        if not name.startswith("_") or name in ("__enter__", "__dlpack__", "__cuda_array_interface__"):
            theirs = getattr(real(path), name)
            if inspect.isfunction(ours):
                assert_takes(ours, theirs, f"{path}.{name}")


def test_every_name_in_nbdls_source_exists():
    """Also on lines that no test reaches."""
    aliases = {"cupy": "cupy", "cupyx": "cupyx", "gpu.cupy": "cupy", "cublas": "cupy.cuda.cublas"}
    aliases |= {"cupy_special": "cupyx.scipy.special", "cupy_linalg": "cupyx.scipy.linalg"}
    used = set()
    for file in Path(nbdl.__file__).parent.rglob("*.py"):
        if "cupy" in (text := file.read_text()):
            for node in ast.walk(ast.parse(text)):
                if isinstance(node, ast.Attribute) and re.fullmatch(r"[\w.]+", path := ast.unparse(node)):
                    used |= {to + path[len(at) :] for at, to in aliases.items() if path.startswith(f"{at}.")}
    assert len(used) > 100
    for path in used:
        real(path)


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_sixteen_bit_floats_can_be_named_in_kernels(name):
    assert cupy._core._scalar.get_typename(getattr(nbdl, name)._numpy) == name


def test_the_stand_in_refuses_implicit_transfers(machine):
    array = nbdl.ones(3, device="cuda")._array()
    for transfer in np.asarray, float, bool, list, lambda a: standin.cupy.add(a, np.ones(3, "f")):
        with pytest.raises(TypeError):
            transfer(array)
    with standin.cupy.cuda.Device(1), pytest.raises(ValueError, match="different from the current"):
        standin.cupy.add(array, array)


def test_every_view_holds_on_to_its_arrays_pointer_or_memory(monkeypatch):
    """A program counts those references to know whether it may use an output again. Views need no GPU."""
    monkeypatch.setattr(nbdl.base.gpu, "cupy", cupy)
    array = host.view(4096, Spec((2, 3), FLOAT32, (-3, 1)), 0)
    assert (array.data.ptr, array.strides, array.data.mem.ptr, array.data.mem.size) == (
        4096,
        (-12, 4),
        4084,
        24,
    )

    def references():
        return sys.getrefcount(array) + sys.getrefcount(array.data) + sys.getrefcount(array.data.mem)

    unused = references()
    for take in (lambda: array[1:], lambda: array.T, lambda: cupy.ndarray((3,), FLOAT32, array.data + 4)):
        view = take()
        assert references() > unused
        del view
        assert references() == unused
