"""A program that runs on one release runs on the next.

After adding a public name or an optional argument, pin it with `python -m tests.public_names`.
"""

import pytest

from tests.public_names import accepts, breaks, current, pinned


@pytest.fixture(scope="module")
def now():
    return current()


def test_nothing_pinned_is_gone_or_takes_other_arguments(now):
    assert list(breaks(pinned(), now)) == []


def test_everything_public_is_pinned(now):
    assert dict(now.items() - pinned().items()) == {}, "if it is meant to stay: python -m tests.public_names"


@pytest.mark.parametrize(
    ("path", "was"),
    [
        ("nbdl.Tensor.no_such_method", "(self)"),
        ("nbdl run --no-such-option", ""),
        ("nbdl.manual_seed", "(seed, device=None)"),
        ("nbdl.FallbackWarning", "(*args, **kwargs) is ValueError"),
        ("nbdl.pi", "()"),
    ],
)
def test_a_break_is_noticed(path, was, now):
    (report,) = breaks({path: was}, now)
    assert report.startswith(path)


@pytest.mark.parametrize("new", ["(a, b=1, c=2, *, k=0)", "(a=0, b=1, k=0)", "(a, b=1, *, k=0, j=1, **more)"])
def test_a_signature_may_grow(new):
    assert accepts(new, "(a, b=1, *, k=0)")


@pytest.mark.parametrize(
    "new",
    [
        "(a, *, b=1, k=0)",
        "(x, b=1, *, k=0)",
        "(a, b=2, *, k=0)",
        "(a, b, *, k=0)",
        "(a, b=1)",
        "(a, /, b=1, k=0)",
        "(a, b=1, *, k=0, j)",
        "(a, c=0, b=1, *, k=0)",
    ],
)
def test_a_signature_may_not_change_a_call(new):
    assert not accepts(new, "(a, b=1, *, k=0)")
