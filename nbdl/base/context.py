"""The state that each thread runs ops under."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from nbdl.base.scopes import Scope
from nbdl.base.sites import RawSite

Place = tuple[RawSite | None, Scope | None]


class Context:
    __slots__ = (
        "autocast",
        "grad_enabled",
        "journal",
        "late_losses",
        "later",
        "outer_autocasts",
        "quiet_pass",
        "quietly",
        "recorder",
        "released",
        "replayed",
        "scope",
        "spent",
        "wrote_quietly",
    )

    def __init__(self) -> None:
        self.grad_enabled = True
        self.autocast: np.dtype | None = None
        """The dtype of products on a GPU, while autocast is on."""
        self.outer_autocasts: list[np.dtype | None] = []
        self.scope: Scope | None = None
        self.recorder: Any = None
        """While this is set, ops go to it and compute nothing (see `nbdl.core.deferred`)."""
        self.journal: Any = None
        """While this is set, it is told of what runs (see `nbdl.core.journal`)."""
        self.late_losses: Any = None
        """Those on their way from a GPU to the observers (see `nbdl.core.late`)."""
        self.later: Callable[..., Any] | None = None
        """What ran the last backward pass, if that followed a compiled call. Optimizers use it too."""
        self.replayed: Place | None = None
        """Where the op now running was recorded, when that is not the current line."""
        self.spent: list[Any] = []
        """Backward passes whose nodes still hold what they saved (see `nbdl.core.release`)."""
        self.wrote_quietly = False
        """Whether a leaf of one of them has been changed through its `data` since that was last looked at."""
        self.released: list[Any] = []
        """Weak references to the roots of the last few passes that were released."""
        # NumPy keeps its warning settings in a context variable. Entering a prepared context costs a
        # thirtieth of `np.errstate`, and leaves the user's own NumPy code alone.
        silent = contextvars.Context()
        silent.run(np.seterr, all="ignore")
        self.quietly: Callable[..., Any] = silent.run
        self.quiet_pass: Callable[..., Any] = silent.copy().run
        """The same for a whole backward pass, whose kernels may enter the other."""


class _Local(threading.local):
    def __init__(self) -> None:
        self.context = Context()


local = _Local()


class _Structure:
    """Counts changes that a step replayed without its Python would miss: a mode, a layer, a parameter."""

    edits = 0


structure = _Structure()
