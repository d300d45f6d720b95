"""Changes that are made by an indirect route, and settings of less usual types."""

import pytest

from nbdl.export import pipeline
from nbdl.export.cells import notebook_from
from tests.export.notebooks import MODEL, REPORT, SETUP, TRAIN, document, export, final, run_cells, run_script


@pytest.fixture(autouse=True)
def without_ruff(monkeypatch):
    monkeypatch.setattr(pipeline, "tidy", lambda text, _: text)


NUMPY = "import numpy as np\na = x.numpy()"
SEEN = "seen = [1]"
COUNT = "y = y * len(seen)"
COUNTER = """
def make():
    n = 1
    def bump():
        nonlocal n
        n += 1
    return bump, lambda: n
bump, get = make()
"""
SETTER = """
class Rate:
    @property
    def value(self): return optimizer.param_groups[0]["lr"]
    @value.setter
    def value(self, new): optimizer.param_groups[0]["lr"] = new
rate = Rate()
"""


def with_method(name):
    return f"class C:\n    def {name}(self, *_):\n        seen.append(1)\n        return self\nc = C()"


# Without the cell before the last, each has another result.
ROUTES = {
    "nonlocal": [COUNTER, "bump()", "y = y * get()"],
    "type": ["class C:\n    n = 1\n    def __init__(s): type(s).n += 1", "C()", "y = y * C.n"],
    "__class__": ["class C:\n    n = 1\n    def __init__(s): s.__class__.n += 1", "C()", "y = y * C.n"],
    "subclass hook": [
        SEEN,
        "class B:\n    def __init_subclass__(c): seen.append(c)",
        "class D(B): ...",
        COUNT,
    ],
    "metaclass": [
        SEEN,
        "class M(type):\n    def __init__(c, *_): seen.append(c)\nclass B(metaclass=M): ...",
        "class D(B): ...",
        COUNT,
    ],
    "subclasses": ["class B: ...", "class D(B): ...", "y = y * len(B.__subclasses__())"],
    "setter": [SETTER, "rate.value = 0.01", ""],
    "method of a sum": [
        SEEN,
        "class C:\n    def __add__(s, o): return C()\n    def note(s): seen.append(1)\nc = C() + 1",
        "c.note()",
        COUNT,
    ],
    "setitem": [SEEN, with_method("__setitem__"), "c[0] = 1", COUNT],
    "setattr": [SEEN, with_method("__setattr__"), "c.a = 1", COUNT],
    "operator": [SEEN, with_method("__radd__"), "d = 1 + c", COUNT],
    "augmented": [SEEN, with_method("__iadd__"), "c += 1", COUNT],
    "register": [
        "import functools\n@functools.singledispatch\ndef f(v): return 1",
        "@f.register\ndef _(v: int): return 3",
        "y = y * f(1)",
    ],
    "gradient hook": [
        SEEN,
        "w = torch.ones(1, requires_grad=True)\nw.register_hook(lambda g: seen.append(g))",
        "w.sum().backward()",
        COUNT,
    ],
    "vocabulary": [
        "import collections\nseen = collections.defaultdict(lambda: len(seen))",
        "u = seen['?']",
        COUNT,
    ],
    "bound method": [SEEN, "push = seen.append", "push(2)", COUNT],
    "getattr": ["getattr(x, 'mul' + '_')(2)", ""],
    "map": ["list(map(nn.init.zeros_, model.parameters()))", ""],
    "unbound method": [SEEN, "list.append(seen, 2)", COUNT],
    "output by position": [NUMPY, "np.multiply(a, 3, a)", ""],
    "diagonal": [NUMPY, "np.fill_diagonal(a, 0)", ""],
    "at": [NUMPY, "np.add.at(a, [0, 0], 1)", ""],
    "no copy": [NUMPY, "a[0] = np.nan", "np.nan_to_num(a, copy=False)", ""],
    "unseen result": [NUMPY, "import operator", "operator.ipow(a, 2);", ""],
    "vector": ["nn.utils.vector_to_parameters(torch.ones(49) / 9, model.parameters())", ""],
    "subtract": ["import collections\nc = collections.Counter('aa')", "c.subtract('a')", "y = y * c['a']"],
    "inplace by position": ["act = nn.ReLU(True)", "z = act(x)", ""],
    "flattened": ["z = nn.Flatten()(x)", "z[0] = 7", ""],
    "handed back": ["class M(nn.Module):\n    def forward(s, t): return t", "z = M()(x)", "z *= 2", ""],
    "largest": ["z = max([x], key=len)", "z *= 2", ""],
    "next turn": ["t = torch.ones(1)", "for _ in range(2):\n    t.add_(1)\n    t = y", ""],
    "locals": ["k = 2\ndef f(): return k", "if 'k' in locals() and 'k' in dir():\n    y = y * f()", ""],
}


@pytest.mark.parametrize("route", ROUTES)
def test_an_indirect_change_stays(route, tmp_path):
    *before, change, use = ROUTES[route]
    cells = [SETUP, MODEL, *before, change, use, TRAIN, REPORT]
    expected = final(run_cells(*cells))
    assert expected != final(run_cells(SETUP, MODEL, *before, use, TRAIN, REPORT))
    assert final(run_script(export(*cells).text, tmp_path)) == expected


def test_a_value_outlasts_a_loop_that_never_runs(tmp_path):
    cells = ["best = [2]", "for epoch in range(3, 3):\n    best = [epoch]", "print(best)"]
    assert run_script(export(*cells).text, tmp_path) == "[2]\n"


def test_an_asynchronous_comprehension(tmp_path):
    script = export("async def some():\n    yield 2", "print([k async for k in some()])")
    assert run_script(script.text, tmp_path) == "[2]\n"


def test_the_results_of_pwd_and_env(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SPLIT", "test")
    script = export("here = %pwd\nsplit = %env SPLIT", "print(here, split)")
    assert run_script(script.text, tmp_path) == f"{tmp_path.resolve()} test\n"


def test_flags_for_none_texts_and_a_path_whose_import_is_in_main(tmp_path):
    text = export(
        "if True:\n    from pathlib import Path",
        "CLIP = None\nRESUME = None\nNAMES = ('a', 'b')\nSEP = '\\n'\nA = B = 2\nROOT = Path('d')",
        "print([CLIP, RESUME, NAMES, SEP, A, B, ROOT.name])",
    ).text
    assert run_script(text, tmp_path) == "[None, None, ('a', 'b'), '\\n', 2, 2, 'd']\n"
    flags = ["--clip=0.5", "--resume=m.pt", "--names=c", "--sep=,", "--a=3", "--root=e/f"]
    assert run_script(text, tmp_path, *flags) == "[0.5, 'm.pt', ('c',), ',', 3, 3, 'f']\n"


def test_a_cell_of_an_unknown_type_is_left_out_with_a_warning():
    script = export("k = 1", ("k = 2", {"cell_type": "Code"}), "print(k)")
    assert "default=1" in script.text and "=2" not in script.text
    assert any(note.warning and "cell 2 has the type 'Code'" in note.message for note in script.notes)


def test_metadata_that_jupyterlab_puts_up_with_is_no_obstacle():
    notebook = document(("print(1)", {"metadata": {"tags": [{}, "keep"]}}))
    (cell,) = notebook_from({**notebook, "metadata": {"kernelspec": "python3"}}).cells
    assert cell.tags == {"keep"}


def test_operators_that_use_one_another_are_followed_once_each():
    names = ["add", "sub", "mul", "truediv"]
    body = "".join(f"    def __{x}__(s, o): return V(s.v + o.v) * s - o\n" for x in names)
    cells = [f"class V:\n    def __init__(s, v): s.v = v\n{body}", "a = V(1)", "print(a + a)"]
    flow = pipeline.Draft(notebook_from(document(*cells)).cells).flow
    assert 0 < flow._calls < 20
