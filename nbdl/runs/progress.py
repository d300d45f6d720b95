"""One bar in a terminal or a notebook, and a line now and then in a log."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Mapping
from typing import Any

from nbdl.distributed._launcher import TERMINALS

SECONDS_BETWEEN_LINES = 30.0
_MOST_SHOWN = 4


def _is_live() -> bool:
    return sys.stderr.isatty() or "ipykernel" in sys.modules or "stderr" in os.environ.get(TERMINALS, "")


def _stream() -> Any:
    """A launcher passes on its two pipes in any order, so a bar has to share that of the script's prints."""
    return sys.stdout if "stdout" in os.environ.get(TERMINALS, "") else sys.stderr


class Progress:
    def __init__(self, shown: bool) -> None:
        self._shown, self._live = shown, shown and _is_live()
        self._bar: Any = None
        self._label, self._last = "", time.monotonic()

    def show(self, label: str, unit: str, done: int, total: int | None, latest: Mapping[str, Any]) -> None:
        now = time.monotonic()
        fresh = self._live and (self._bar is None or label != self._label)
        if not self._shown or not (
            fresh or now - self._last >= (0.1 if self._live else SECONDS_BETWEEN_LINES)
        ):
            return
        self._last = now
        numbers = ", ".join(f"{name} {value:.4g}" for name, value in list(latest.items())[:_MOST_SHOWN])
        if not self._live:
            count = f"{unit} {done}" + (f"/{total}" if total else "")
            print(", ".join(filter(None, (label, count, numbers))), file=sys.stderr, flush=True)
            return
        if self._bar is None:
            from tqdm.auto import tqdm

            options = {"file": _stream(), "leave": False, "mininterval": 0, "miniters": 1}
            self._bar = tqdm(desc=label, total=total, initial=done, unit=unit, postfix=numbers, **options)
        elif fresh:
            self._bar.set_description_str(label, refresh=False)
            self._bar.initial = 0
            self._bar.reset(total)
        self._label = label
        self._bar.set_postfix_str(numbers, refresh=False)
        self._bar.update(done - self._bar.n)

    def clear(self, for_good: bool = True) -> None:
        """Make room for prints. A notebook's bar is not in their way, and each closed one leaves a gap."""
        if self._bar is not None and (for_good or "ipykernel" not in sys.modules):
            self._bar.close()
            self._bar = None
