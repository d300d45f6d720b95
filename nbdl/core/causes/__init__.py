"""Following an error back from the line that failed to the line that is wrong.

Nothing here runs until an error is made. It reads autograd's nodes, the marks of `nbdl.core.origins` and the
user's source, and changes nothing. A `clue` given to `error` chooses the inquiry:

    ("size", wanted, got)       a layer was made for another size than its input has
    ("dtype", dtype[, start])   the first operand of this dtype, from `start` on, is the wrong one
    ("shape", shape)            the operand of this shape is
    ("state", got, wanted)      a recurrent layer's state is, by its shape
    ("values", position)        the operand in this position holds values that are not allowed
    ("range", number, count)    a label or an index is not in range(count)
    ("no graph", tensor)        there is nothing to differentiate
    ("spent", node)             a backward pass has come to a node that was released
    ("overwritten", storage)    a tensor that was saved for backward has been written to
    ("no parameters",)          an optimizer was given none

Without a clue, the operands whose shapes or dtypes the message mentions are followed back.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nbdl.base.account import Account, account_of
from nbdl.base.context import Place
from nbdl.base.errors import investigators
from nbdl.base.scopes import modules_of
from nbdl.base.tracebacks import note_recorded
from nbdl.core.causes import data, graphs, layers
from nbdl.core.causes.calls import Call, current_call, recorded_call
from nbdl.core.values import Form, Value

_INQUIRIES: dict[str, Callable[..., None]] = {
    "": data.mentioned,
    "size": layers.wrong_size,
    "dtype": data.wrong_dtype,
    "shape": data.wrong_shape,
    "state": layers.wrong_state,
    "values": data.wrong_values,
    "range": data.out_of_range,
    "no graph": graphs.no_graph,
    "spent": graphs.spent,
    "overwritten": graphs.overwritten,
    "no parameters": layers.no_parameters,
}


class _State(threading.local):
    busy = False
    strict = False
    """The tests set this, to hear of an inquiry that fails."""


state = _State()


def _inquire(account: Account, find_call: Callable[[], Call]) -> None:
    if state.busy:
        return
    topic, *facts = account.clue or ("",)
    try:
        state.busy = True
        _INQUIRIES[topic](account, find_call(), *facts)
    except Exception:  # the user's own error must arrive whatever happens here
        if state.strict:
            raise
    finally:
        state.busy = False


def investigate(account: Account) -> None:
    """For an error in the call that is on the stack now."""
    _inquire(account, current_call)


investigators.append(investigate)


def investigate_recorded(
    failure: Exception,
    forms: Sequence[Form],
    values: Sequence[Value],
    places: Sequence[Place],
    computed: Mapping[int, Any],
    failed: int,
    was_read: bool,
) -> None:
    """For an error in the op at the position `failed` on a tape, which ran on a later line if `was_read`.

    `computed` holds the arrays of some earlier results, by their number.
    """
    account = account_of(failure)
    if account is None or failed >= len(forms):
        return
    if not account.differentiating[1]:
        _inquire(account, lambda: recorded_call(forms, values, places, computed, failed))
    for form, (site, _) in list(zip(forms, places, strict=False))[:failed]:
        if id(form) == account.differentiating[1]:
            account.blame("whose forward ran at", site)
    if was_read:
        account.evidence.append("found when the recorded ops ran, which was on a later line")
    account.write_to(failure)
    site, scope = places[failed]
    note_recorded(failure, [*(called for _, called in modules_of(scope)), site], was_read)
