"""How the doctor and the inspector hear of steps (see `nbdl.diagnose.sampling`)."""

from __future__ import annotations

from typing import Any

from nbdl.base.sites import RawSite
from nbdl.diagnose.trace import Trace
from nbdl.diagnose.window import Window


class Follower:
    """What the sampler tells of one thread's steps. Every method but `on_trace` has to be quick."""

    hurried = False
    """Set to have the window end with this step."""

    def wants_trace(self, novel: bool) -> bool:
        """Asked before a step. It is `novel` if it starts on a line that has not been seen."""
        return False

    def joins(self) -> bool:
        """Asked if it did not want a step that another follower does, which makes the trace cheap."""
        return False

    def on_trace(self, trace: Trace) -> None:
        """The trace is valid until this returns."""

    def on_loss(self, site: RawSite | None, loss: float) -> None:
        pass

    def on_steps(self, count: int) -> None:
        """Called after each step, or after several of a routine, when no recorded op is waiting."""

    def is_attentive(self) -> bool:
        """Whether it has to hear of every step and every pass, even in a routine."""
        return False

    def on_window(self, window: Window) -> None:
        """Called before the window's steps are forgotten."""

    def on_pass(self, plan: Any) -> None:
        """Called before each backward pass."""

    def on_optimizer(self) -> None:
        """Called at the first step of an optimizer."""

    def on_repeat(self, module: Any, site: RawSite | None, result: Any) -> None:
        """A module has been called from this line again, with gradients on and no backward pass between."""
