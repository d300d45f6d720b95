"""The doctor's test programs are what they claim to be."""

import collections

import pytest

from nbdl.diagnose.watching import KINDS
from tests.diagnose.programs import load

UNSOUND = load("unsound")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", UNSOUND)
def test_an_unsound_program_misbehaves(name):
    program = UNSOUND[name]
    assert program.line
    if program.raises:
        with pytest.raises(program.raises):
            program.run()
    else:
        assert program.run().harmed()


def test_each_kind_comes_in_several_forms():
    forms = collections.Counter(program.kind for program in UNSOUND.values())
    assert set(forms) == set(KINDS) - {"overwritten-gradient"}  # That one is MXNet's, in tests/mx.
    assert min(forms.values()) >= 3
