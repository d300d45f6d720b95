"""Errors that say what was expected, what arrived, on which of the user's lines, and one fix.

They keep the built-in types that PyTorch code catches.
"""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, TypeVar

from nbdl.base.account import Account, Where, account_of, users_frames
from nbdl.base.context import local
from nbdl.base.sites import here, own_files

E = TypeVar("E", bound=Exception)

investigators: list[Callable[[Account], None]] = []
"""Each may add to a new error's account. The core's follows tensors back, which this layer cannot."""

_STANDARD = os.path.dirname(warnings.__file__) + os.sep
_ABOUT_DATA = (RuntimeError, ValueError, IndexError, TypeError, AssertionError)


class FallbackWarning(UserWarning):
    """Something that was asked to run as native code runs another, slower way."""


def error(
    kind: type[E],
    message: str,
    fix: str = "",
    related: Sequence[tuple[str, Where]] = (),
    *,
    causes: Sequence[tuple[str, Where]] = (),
    clue: tuple[Any, ...] = (),
) -> E:
    """An exception of type `kind`, located on the user's current line and in the current layer.

    `related` adds labelled sites, such as ("saved at", site), and `causes` those that are more likely to be
    wrong than the current line. A `clue` says how to look for more (see `nbdl.core.causes`). The exception
    has the attributes `summary`, `fix`, `evidence`, `sites` and `labels`, with the likeliest site first.
    """
    context = local.context
    account = Account(message, fix, clue).begin(*context.replayed or (here(), context.scope))
    if account.at is not None and is_installed(account.at.filename):
        own = next((each for each in users_frames() if not is_installed(each.f_code.co_filename)), None)
        account.blame("called from", own and (own.f_code, own.f_lasti))
    for label, where in related:
        account.mention(label, where)
    for label, where in causes:
        account.blame(label, where)
    # The operands of a recorded op are not on the stack, so its recorder asks for this later.
    if context.replayed is None and issubclass(kind, _ABOUT_DATA) and (clue or not (related or causes)):
        for investigate in investigators:
            investigate(account)
        account.clue = ()
    exception = kind(message)
    account.write_to(exception)
    return exception


def is_installed(filename: str) -> bool:
    """Whether the file is a library's or Python's own, where the user would not look for the mistake."""
    return (
        filename.startswith((_STANDARD, "<frozen"))
        or "site-packages" in filename
        or "dist-packages" in filename
    )


def adopt(failure: Exception, *evidence: str) -> Account:
    """The account of an exception, which is begun here if NumPy or Python raised it.

    The caller adds to it, and then calls `write_to`.
    """
    account = account_of(failure)
    if account is None:
        context = local.context
        fix = "use a smaller batch, or fewer large tensors" if isinstance(failure, MemoryError) else ""
        account = Account(str(failure), fix, is_foreign=True)
        account.begin(*context.replayed or (here(), context.scope)).evidence += evidence
    return account


def escaped_from_us(failure: BaseException) -> bool:
    """Whether it was raised in nbdl's code, or in NumPy's on our behalf, and not in the user's."""
    ours, entry = False, failure.__traceback__
    while entry is not None:
        if entry.tb_frame.f_globals.get("__name__", "").partition(".")[0] != "numpy":
            ours = own_files[entry.tb_frame.f_code.co_filename]
        entry = entry.tb_next
    return ours


def unsupported(function: str, argument: str, value: object) -> NotImplementedError:
    """For an argument that PyTorch accepts and nbdl would otherwise have to ignore."""
    return error(NotImplementedError, f"{function}: {argument}={value!r} is not supported by nbdl")


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn, on the user's line."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame is not None and own_files[frame.f_code.co_filename]:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
