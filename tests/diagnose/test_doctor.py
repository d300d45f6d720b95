"""The doctor finds each mistake on its line, says nothing of sound programs, and changes no result."""

import contextlib
import importlib
import math
import re
import subprocess
import sys
from pathlib import Path

import pytest

import nbdl
from nbdl.diagnose.watching import KINDS
from tests.diagnose.programs import load

ROOT = Path(__file__).absolute().parents[2]
SCORER = ROOT.parent / "shared" / "cases" / "score_mistakes.py"
SOUND, UNSOUND = load("sound"), load("unsound")
SHARED, *SECTIONS = re.split(r"^## ", (ROOT / "docs" / "findings.md").read_text(), flags=re.M)
EXAMPLES = {each.split()[0]: re.findall(r"```python\n(.*?)```", each, re.S) for each in SECTIONS}

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::UserWarning")


def runs(programs):
    """Each program eagerly, and in one of the ways to compile it."""
    pairs = enumerate(programs.items())
    return [(name, mode) for i, (name, each) in pairs for mode in ("eager", each.modes[1:][i % 2 - 1])]


def afresh(program, mode):
    # A block that has compiled before goes native sooner, and so rounds differently.
    importlib.import_module("nbdl.compiler.hybrid")._blocks.clear()
    return program.run(mode)


@pytest.mark.parametrize(("name", "mode"), runs(SOUND))
def test_a_sound_program_draws_no_finding_and_keeps_its_bits(name, mode):
    with nbdl.watch(quiet=True) as watch:
        watched = afresh(SOUND[name], mode).losses
    assert [str(each) for each in watch.findings] == []
    assert all(map(math.isfinite, watched)) and watched == afresh(SOUND[name], mode).losses


@pytest.mark.parametrize(("name", "mode"), runs(UNSOUND))
def test_a_mistake_is_the_first_finding_and_names_its_line(name, mode):
    program = UNSOUND[name]
    with contextlib.suppress(program.raises or ()), nbdl.watch(quiet=True) as watch:
        program.run(mode)
    first = watch.findings[0]
    assert first.kind == program.kind and first.fix and len(first.sites) <= 4
    assert (program.filename, program.line) in [(each.filename, each.lineno) for each in first.sites], first


def test_the_manual_has_every_kind_in_order():
    assert tuple(EXAMPLES) == KINDS


@pytest.mark.parametrize("kind", [kind for kind, code in EXAMPLES.items() if code])
def test_the_manuals_example_draws_its_finding(kind):
    variables = {}
    exec(re.search(r"```python\n(.*?)```", SHARED, re.S)[1], variables)
    with nbdl.watch(quiet=True) as watch:
        exec(EXAMPLES[kind][0], variables)
    assert watch.findings[0].kind == kind


@pytest.mark.skipif(not SCORER.exists(), reason="../shared is not there")
def test_the_shared_mistakes_are_found():
    result = subprocess.run([sys.executable, SCORER], capture_output=True, text=True, cwd=ROOT)
    assert result.returncode == 0 and "MISSED" not in result.stdout, result.stdout + result.stderr


def test_a_static_step_with_no_backward_is_found():
    model, x = nbdl.nn.Linear(2, 1), nbdl.ones(4, 2)
    optimizer = nbdl.optim.SGD(model.parameters(), lr=0.1)
    step = nbdl.compile(lambda x: (model(x).mean(), optimizer.step())[0], static=True)
    with nbdl.watch(quiet=True) as watch:
        for _ in range(8):
            step(x)
    assert ["no backward()" in each.message for each in watch.findings] == [True]
