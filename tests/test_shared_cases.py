"""The cases in ../shared: the names that public programs use, and faults reported in other libraries."""

import importlib.util
import inspect
import operator
import re
from pathlib import Path

import pytest

import nbdl

CASES = Path(__file__).absolute().parent.parent.parent / "shared" / "cases"
if not CASES.is_dir():
    pytest.skip(f"{CASES} is not there", allow_module_level=True)

OWNERS = {
    "torch": lambda: nbdl,
    "nn": lambda: nbdl.nn,
    "F (nn.functional)": lambda: nbdl.nn.functional,
    "nn.init": lambda: nbdl.nn.init,
    "nn.utils and nn.parallel": lambda: nbdl.nn,
    "optim": lambda: nbdl.optim,
    "utils.data": lambda: nbdl.utils.data,
    "Tensor methods and attributes": lambda: nbdl.ones(2, 2),
    "Module methods and attributes": lambda: nbdl.nn.Linear(2, 2),
    "Optimizer methods and attributes": lambda: nbdl.optim.SGD([nbdl.ones(1, requires_grad=True)]),
    "devices, precision, distribution and tooling": lambda: nbdl,
}
LEFT_OUT = ("parallel.data_parallel", "parallel.scatter", "profiler.", "utils.tensorboard.")
ELSEWHERE = {"NonDynamicallyQuantizableLinear": "modules.linear.NonDynamicallyQuantizableLinear"}


def surface():
    for section, rows in re.findall(
        r"^\[(.*)\]\n((?:.+\n?)+)", (CASES / "api_surface.txt").read_text(), re.M
    ):
        for name, _, *keywords in map(str.split, rows.splitlines()):
            if not name.startswith(LEFT_OUT):
                yield pytest.param(
                    section, ELSEWHERE.get(name, name), keywords, id=f"{section.split()[0]}-{name}"
                )


def takes(function, keyword):
    """Whether the signature has it or, since a wrapper may add keywords, some simple call takes it."""
    parameters = inspect.signature(function).parameters
    if keyword in parameters:
        return True
    x = nbdl.ones(2, 2)
    for arguments in [(), (x,), (x, 1), (2,), ((2,), 1), (0, 2, (2,))]:
        for value in (None, 0, 1, (2,)):
            try:
                function(*arguments, **{keyword: value})
            except Exception:
                continue
            with pytest.raises(TypeError):  # so the keyword is not just swallowed
                function(*arguments, no_such_keyword=value)
            return True
    return False


@pytest.mark.parametrize(("section", "name", "keywords"), list(surface()))
def test_a_name_exists_and_takes_its_keywords(section, name, keywords):
    found = operator.attrgetter(name)(OWNERS[section]())
    assert [keyword for keyword in keywords if not takes(found, keyword)] == []


spec = importlib.util.spec_from_file_location("reported_faults", CASES / "test_reported_faults.py")
faults = importlib.util.module_from_spec(spec)
spec.loader.exec_module(faults)
globals().update(
    {name: each for name, each in vars(faults).items() if name.startswith("test_") or name == "seeded"}
)
