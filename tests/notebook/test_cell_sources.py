"""Sites count lines and columns as the cell's editor does, whatever IPython makes of the cell."""

import json
import os
import subprocess
import sys

import pytest

SETUP = "import nbdl\na, b = nbdl.ones(2), nbdl.ones(3)"

# Each has its guilty expression between « and ».
CELLS = {
    "plain": "x = 1\ny = «a + b»",
    "emoji": "y = '🔥é', «a + b», '🔥'",
    "blank lines": "\n  \n\nx = 1\n\ny = «a + b»\n\n",
    "indented": "\n    if True:\n        y = '🔥', «a + b»",
    "tabs": "\tif True:\n\t\ty = «a + b»",
    "prompts": ">>> x = 1\n>>> y = «a + b»",
    "several lines": "\n  y = («a +\n       b»)",
    "line separator": "x = 'a\u2028b'\ny = «a + b»",
    "after a magic": "%env \\\n  NBDL_TEST=1\ny = «a + b»",
    "line time": "x = 1\n%time y = «a + b»",
    "line time, spaced": "\nfor _ in [1]:\n    y = %time  ['🔥',   «a  + b»]",
    "cell time": "%%time\nx = 1\ny = «a + b»",
    "cell time, last value": "\n%%time\n\n  x = 1\n  («a + b»)",
    "cell time, one value": "%%time\n«a + b»",
    "time in time": "%%time\n%time x = 1\n%time y = «a + b»",
    "value after time in time": "%%time\n%time x = 1\n«a + b»",
    "line timeit": "x = 1\n%timeit -n1 -r1 «a + b»",
    "cell timeit": "%%timeit -n1 -r1 x = 1\nx += 1\ny = «a + b»",
    "capture": "%%capture\n\nx = 1\ndef f(): return «a + b»",
    "not ours": "\n  x = '🔥', «missing»",
    "in a library": "\nimport json\n«json.loads('{')»",
    "syntax": "\n  x = 'é', («1 2»)",
    "timed syntax": "%%time\nx = 1\nprint('é', «1 2»)",
}
IMPORTING = {
    "importing": "\n\n  import nbdl\n  y = «nbdl.ones(2) + nbdl.ones(3)»",
    "importing, timed": "%%time\nimport nbdl\ny = «nbdl.ones(2) + nbdl.ones(3)»",
}

PROGRAM = """
import contextlib, io, json, sys
from IPython.core.interactiveshell import InteractiveShell
from ipykernel.compiler import XCachingCompiler
shell = InteractiveShell.instance(colors="nocolor", compiler_class=XCachingCompiler)
found = {}
for name, text in json.load(sys.stdin):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        shell.run_cell(text, store_history=True, cell_id=name)
    if failure := vars(sys).pop("last_value", None):
        from nbdl.notebook.problems import as_finding
        site = as_finding(failure).sites[0]
        place = [site.cell.id, site.lineno, site.col, site.end_lineno, site.end_col]
        found[name] = {"place": place, "text": site.text, "output": output.getvalue()}
print(json.dumps(found))
"""


def run(cells, folder):
    given = json.dumps([(name, text.replace("«", "").replace("»", "")) for name, text in cells])
    environment = {**os.environ, "IPYTHONDIR": str(folder)}
    return json.loads(
        subprocess.check_output([sys.executable, "-c", PROGRAM], input=given, env=environment, text=True)
    )


def place(name, text):
    ends = []
    for before in (text.partition("«")[0], text.replace("«", "").partition("»")[0]):
        ends += [before.count("\n") + 1, len(before.rpartition("\n")[2].encode())]
    return [name, *ends]


EARLY = "\n\n  def early(x, y):\n      return «x + y»"
TWIN = "made.append(lambda: «a + b»)"


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    cells = [("early", EARLY), ("setup", SETUP), *CELLS.items(), ("call captured", "f()")]
    cells += [("call early", "early(a, b)"), ("list", "made = []"), ("first", TWIN), ("second", TWIN)]
    cells += [("call first", "made[0]()"), ("call second", "made[1]()")]
    return run(cells, tmp_path_factory.mktemp("ipython"))


@pytest.mark.parametrize("name", CELLS)
def test_the_guilty_expression_is_found(found, name):
    result = found["call captured" if name == "capture" else name]
    expected = place(name, CELLS[name])
    assert result["place"] == expected
    assert result["text"] == CELLS[name].replace("«", "").replace("»", "").split("\n")[expected[1] - 1]


@pytest.mark.parametrize("name", IMPORTING)
def test_in_the_cell_that_imports_nbdl(name, tmp_path):
    assert run([(name, IMPORTING[name])], tmp_path)[name]["place"] == place(name, IMPORTING[name])


def test_in_a_cell_that_ran_before_the_import(found):
    assert found["call early"]["place"] == place(None, EARLY)


def test_twin_cells_keep_their_own_code(found):
    assert found["call first"]["place"] == place("first", TWIN)
    assert found["call second"]["place"] == place("second", TWIN)


def test_the_error_s_text_and_ipython_s_traceback_agree(found):
    for name, line in [("blank lines", 6), ("cell time", 3)]:
        number = list(CELLS).index(name) + 3
        output = found[name]["output"]
        assert f"Cell In[{number}], line {line}" in output
        assert f"at cell [{number}], line {line}\n    y = a + b\n        ^^^^^\n" in output
