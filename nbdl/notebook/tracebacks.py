"""Leaving nbdl's own frames out of the tracebacks that IPython shows."""

from __future__ import annotations

from types import TracebackType
from typing import Any

from nbdl.base.tracebacks import fold, folded


def fold_tracebacks(shell: Any) -> None:
    """Only the display changes: the exception keeps every frame, and `%xmode Verbose` shows them."""
    formatter = shell.InteractiveTB
    if getattr(formatter, "_nbdl_folds", False):
        return
    render = formatter.structured_traceback

    def structured_traceback(etype: Any, evalue: Any, etb: Any = None, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(etb, TracebackType) or getattr(formatter, "mode", "") == "Verbose":
            return render(etype, evalue, etb, *args, **kwargs)
        with folded(evalue, etb) as shown:
            if shown is not None and shown is not etb and shown.tb_frame is not etb.tb_frame:
                # IPython drops the first frame, which it takes for its own.
                shown = TracebackType(shown, etb.tb_frame, etb.tb_lasti, etb.tb_lineno)
            lines = render(etype, evalue, shown, *args, **kwargs)
        if shown is not etb:
            formatter.tb = fold(evalue, etb, recorded=False)  # for `%debug`, which wants frames that ran
        return lines

    # `set_custom_exc` would do, but a shell has room for one such handler, and it may be the user's.
    formatter.structured_traceback = structured_traceback
    formatter._nbdl_folds = True
