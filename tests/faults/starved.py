"""Work under a limit on the address space. It is a process of its own, which LLVM or Rust might end."""

import contextlib
import gc
import io
import resource
import sys
import warnings
from importlib import import_module
from pathlib import Path

import pytest

import nbdl
from nbdl import nn, optim

SIDE = 3000  # 34 MiB, which is more than malloc ever takes from what it has in stock


@contextlib.contextmanager
def room(megabytes):
    gc.collect()  # Garbage that was freed under the limit would make more room.
    earlier = resource.getrlimit(resource.RLIMIT_AS)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    try:
        resource.setrlimit(resource.RLIMIT_AS, (used + (megabytes << 20), earlier[1]))
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, earlier)


def refused(megabytes, action):
    with pytest.raises(MemoryError, match=r"[\d.]+ MiB") as caught, room(megabytes):
        action()
    assert caught.value.sites[0].filename == __file__ and caught.value.fix
    return str(caught.value)


def large():
    model = nn.ParameterList([nbdl.ones(3), nbdl.ones(SIDE, SIDE)])
    for each in model:
        each.grad = nbdl.ones_like(each)
    return model


def ends(model):
    return {round(each.detach().view(-1)[at].item(), 4) for each in model for at in (0, -1)}


def eager():
    x = nbdl.ones(SIDE, SIDE)
    x[:300] @ x[:, :300]
    for action in lambda: x + x, lambda: x @ x, lambda: nbdl.zeros(SIDE, SIDE):
        assert "(3000, 3000)" in refused(9, action)


def optimizer_state():
    model = large()
    adam = optim.Adam([{"params": each} for each in model], lr=0.1)
    refused(50, adam.step)
    assert ends(model) == {1} and not adam.state
    with room(75):  # for the state, and neither for a temporary of a parameter's size nor for LLVM
        for _ in range(4):
            adam.step()
    assert ends(model) == {0.6} and [each["step"].item() for each in adam.state.values()] == [4, 4]


def conversion():
    model = large()
    refused(100, model.double)
    assert {(each.dtype, each.grad.dtype) for each in model} == {(nbdl.float32, nbdl.float32)}
    state = {name: nbdl.zeros_like(each, dtype=nbdl.uint8) for name, each in model.state_dict().items()}
    refused(9, lambda: model.load_state_dict(state))
    assert ends(model) == {1}


def arena():
    for static in False, True:
        w = nbdl.ones(SIDE, 2)
        step = nbdl.compile(lambda w=w: w.mul_((w @ w.T).softmax(1) @ w + 1).sum(), static=static)
        for _ in range(3):
            w.fill_(1), step()
        step._threads.recorder.release_memory()
        assert "intermediate results" in refused(9, step)
        assert w[0, 0].item() == pytest.approx(2, 1e-3) and step().item() == pytest.approx(12 * SIDE, 1e-3)


def llvm():
    total = nbdl.zeros(9)
    step = nbdl.compile(lambda: total.add_(total.cos().round().abs() * 0 + 1))
    step()
    with pytest.warns(nbdl.FallbackWarning, match="out of memory.*MiB for compiling"), room(3):
        step()
    step(), step()
    assert total[0].item() == 4 and step.stats.native_calls


def doctor():
    w = nbdl.ones(SIDE, SIDE, requires_grad=True)

    def step():
        w.grad = None
        w[0].sum().backward()
        with nbdl.no_grad():
            w[0].sub_(1)

    step()
    with warnings.catch_warnings(record=True) as said, nbdl.watch(quiet=True), room(45):
        step(), step()
    assert w[0, 0].item() == -2, said


def files():
    x, path = nbdl.ones(SIDE, SIDE), Path(sys.argv[1], "x")
    nbdl.save(x, path)
    data = path.read_bytes()
    for megabytes in 9, 50:
        refused(megabytes, lambda: nbdl.load(path))
        refused(megabytes, lambda: nbdl.load(io.BytesIO(data)))
        refused(megabytes, lambda: nbdl.save(x, io.BytesIO()))
    assert nbdl.load(path)[-1, -1] == 1


if __name__ == "__main__":
    import_module("nbdl.compiler.cpu.executable")
    for case in eager, optimizer_state, conversion, arena, llvm, doctor, files:
        if case.__name__ in sys.argv[2:] or not sys.argv[2:]:
            case()
            print(case.__name__, flush=True)
