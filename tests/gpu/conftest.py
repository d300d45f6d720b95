"""These tests run on the stand-in for CuPy, or with NBDL_TEST_GPU=1 on a real GPU."""

import os

import pytest

import nbdl
from nbdl.core import native
from tests.gpu import standin

REAL = os.environ.get("NBDL_TEST_GPU") == "1"


@pytest.fixture
def machine():
    """The stand-in with two GPUs, for a test that counts what is asked of them or changes what they are."""
    if REAL:
        pytest.skip("it needs the stand-in")
    with standin.installed() as installed:
        yield installed


@pytest.fixture
def cuda(request):
    """A GPU, real or not."""
    if not REAL:
        request.getfixturevalue("machine")
    return nbdl.empty(0, device="cuda").device


@pytest.fixture
def own_kernels(cuda, monkeypatch):
    """On the stand-in, large ops run on CuPy's functions, since the emulator takes long to build a kernel."""
    if not REAL:
        monkeypatch.setattr(native.slot, "run", lambda *_: None)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """A borrowed machine may lack those of nbdl's dependencies that only bfloat16 and files need."""
    try:
        return (yield)
    except ModuleNotFoundError as missing:
        if missing.name.partition(".")[0] not in ("ml_dtypes", "safetensors"):
            raise
        pytest.skip(f"it needs {missing.name}")
