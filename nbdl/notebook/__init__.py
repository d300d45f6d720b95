"""nbdl inside IPython: cell numbers in errors, short tracebacks, and the feed to JupyterLab's panel.

`import nbdl` calls `attach()`, so users need nothing from here.
"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nbdl.notebook.channel import Channel

_ATTACHED = "_nbdl_hooks"


def _shell() -> Any:
    get_ipython = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return get_ipython() if get_ipython else None


def channel_of_shell() -> Channel | None:
    """None outside a kernel."""
    attach()
    return getattr(getattr(_shell(), _ATTACHED, None), "_channel", None)


def attach() -> None:
    """Hook into the running IPython shell, once. Does nothing when there is none."""
    shell = _shell()
    if shell is None or hasattr(shell, _ATTACHED):
        return
    from nbdl.notebook.hooks import Hooks

    setattr(shell, _ATTACHED, Hooks(shell))
