"""For the tests of generated kernels: running a function natively on a GPU, and compiling for real ones."""

import contextlib
import warnings

import numpy as np
import pytest

import nbdl
from nbdl.compiler.cuda import launches
from nbdl.compiler.history import histories
from nbdl.core.tensors import wrap
from tests.gpu import nvrtc
from tests.parity import assert_same

ARCHITECTURES = ("sm_80", "sm_90")


@contextlib.contextmanager
def no_fallback():
    with warnings.catch_warnings():
        warnings.simplefilter("error", nbdl.FallbackWarning)
        # The CPU is only the referee here, and may have no LLVM.
        warnings.filterwarnings("ignore", ".*(runs on NumPy alone|no native kernel)")
        yield


def placed(array, device):
    """With its dimensions in the same order in memory."""
    order = np.argsort([-step for step in array.strides], kind="stable")
    return wrap(np.array(array.transpose(order), order="C")).to(device).permute(np.argsort(order).tolist())


def on_cpu(result):
    if isinstance(result, tuple | list):
        return [on_cpu(each) for each in result]
    result = result.detach().cpu()
    return result.float() if result.dtype in (nbdl.float16, nbdl.bfloat16) else result


def natively(function, make):
    """What `function(*make())` gives as one program, and the compiled function."""
    fast = nbdl.compile(function)
    with no_fallback():
        for _ in range(40):  # a long tape has to come often
            result = fast(*make())
            if fast.stats.native_calls:
                return result, fast
    raise AssertionError(f"never ran natively: {fast.stats}")


def check(function, arrays, device, slack=4):
    """The program agrees with the CPU. Returns the compiled function."""
    got, fast = natively(function, lambda: [placed(each, device) for each in arrays])
    with no_fallback():
        want = function(*(placed(each, "cpu") for each in arrays))
    assert_same(on_cpu(got), on_cpu(want), str([(each.shape, each.dtype.name) for each in arrays]), slack)
    return fast


def calls_of(compiled):
    return [
        call
        for history in histories(compiled)
        for entry in history.programs
        for call in entry.program._executable._calls
    ]


def sources_of(calls):
    return list({call.launch.source: None for call in calls if hasattr(call, "launch")})


def compile_with_nvrtc(sources, *options, architectures=ARCHITECTURES):
    """Returns the compiler's messages."""
    if nvrtc.library() is None:
        pytest.skip("NVRTC's wheel is not installed")
    assert sources
    logs = []
    for architecture in architectures:
        code, log = nvrtc.compile_for(architecture, launches.module(sources), [*launches.OPTIONS, *options])
        assert all(f".text.{source.name}".encode() in code for source in sources)
        logs.append(log)
    return "\n".join(logs)
