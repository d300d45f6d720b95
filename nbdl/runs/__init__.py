"""Long runs: `nbdl.Run`."""

from nbdl.runs.run import Run

__all__ = ["Run"]
