"""Sending a real SIGINT at a chosen one of the places where CPython looks for signals."""

import ctypes
import dis
import signal
import sys
import threading
from collections import Counter

from nbdl.base.context import local

_LOOKS_AFTER = {
    code for name, code in dis.opmap.items() if name.startswith("CALL") or "JUMP_BACKWARD" in name
}


class _Send:
    # CPython handles no signal after a subscript, as it would after a call. So this one arrives in the traced
    # code, at exactly the instruction where one from outside would.
    __getitem__ = getattr(ctypes.CDLL(None), "raise")


def _trace(action, reached):
    """Call `action`, until `reached(place)` asks for the signal."""

    def tracer(frame, event, _):
        code, offset = frame.f_code, frame.f_lasti
        frame.f_trace_opcodes, frame.f_trace_lines = True, False
        looks = event == "call" or (event == "opcode" and code.co_code[offset] in _LOOKS_AFTER)
        if looks and reached((code, offset)):
            sys.settrace(None)
            _Send()[signal.SIGINT]
            return None
        return tracer

    earlier, sys._getframe().f_trace_opcodes = sys.gettrace(), True  # which 3.12 has to know beforehand
    try:
        sys.settrace(tracer)
        action()
    finally:
        sys.settrace(earlier)


def places(action, visits=2):
    """Each place that `action` passes, with the number of the visit: its first ones, and its last."""
    seen, found = Counter(), []

    def reached(place):
        seen[place] += 1
        if seen[place] < visits:
            found.append((place, seen[place]))

    _trace(action, reached)
    return found + [(place, count) for place, count in seen.items() if count >= visits]


def interrupt(action, point):
    """Whether `action` came to the point. If so, exactly one KeyboardInterrupt has come out of it."""
    place, left = point

    def reached(at):
        nonlocal left
        left -= at == place
        return not left

    try:
        _trace(action, reached)
        for _ in range(2):  # one that waited for the very end
            pass
    except KeyboardInterrupt:
        assert not left
        return True
    assert left, "the interrupt was swallowed"
    return False


def named(point):
    (code, offset), visit = point
    line = next((line for start, end, line in code.co_lines() if start <= offset < end), None)
    return f"{code.co_filename}:{line} in {code.co_name}, visit {visit}"


def surroundings():
    """What an interrupt has to leave as it was."""
    import numpy as np

    from nbdl.base import events
    from nbdl.compiler.cpu import jit
    from nbdl.compiler.handover import guard
    from nbdl.diagnose import watching
    from nbdl.mx._modes import modes
    from nbdl.optim.stepping import _stepping

    context = local.context
    return {
        "modes": (context.grad_enabled, context.autocast, modes.recording, modes.training),
        "slots": (context.recorder, context.journal, context.scope, context.replayed),
        "watchers": (list(events.observers), watching.current(), list(_stepping.optimizers)),
        "locks": (jit._lock.locked(), guard._lock.locked(), guard._blocks, threading.Thread.start),
        "handlers": (signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM), sys.getprofile()),
        "numpy": np.geterr(),
    }
