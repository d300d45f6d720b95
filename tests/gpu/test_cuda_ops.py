"""Every op's samples and their gradients as generated kernels: they agree with the CPU, and compile."""

import numpy as np
import pytest

import nbdl
from nbdl.core.dispatch import apply
from nbdl.ops import TABLE, views
from tests.gpu.generated import (
    calls_of,
    compile_with_nvrtc,
    natively,
    no_fallback,
    on_cpu,
    placed,
    sources_of,
)
from tests.parity import assert_same
from tests.runtime.samples import Samples

NAMES = sorted(set(TABLE) - {"write"})
GROUPS = [NAMES[i : i + 6] for i in range(0, len(NAMES), 6)]
"""A program for each op would spend most of its time starting compilers."""


def with_gradients(op, arguments, direction):
    count = len(arguments) - len(op.attrs)
    inputs, attrs = arguments[:count], tuple(arguments[count:])
    out = inputs[0].reshape(attrs[0]) if op is views.reshape else apply(op, inputs, attrs)
    if not out.requires_grad:
        return [out]
    wanted = [each for each in inputs if each.requires_grad]
    seed = direction[: out.numel()].reshape(out.shape).to(out.dtype)
    return [out, *nbdl.autograd.grad(out, wanted, seed, materialize_grads=True)]


def tensor(argument, device):
    if not isinstance(argument, np.ndarray):
        return argument
    if type(argument) is not np.ndarray and not argument.ndim:  # a setting, which stays on the host
        return placed(np.asarray(argument), "cpu")
    tracked = type(argument) is np.ndarray and argument.dtype.kind == "f"
    return placed(np.asarray(argument), device).requires_grad_(tracked)


@pytest.mark.parametrize("names", GROUPS, ids=lambda names: f"{names[0]}-to-{names[-1]}")
def test_samples(names, cuda):
    cases = [(TABLE[name], sample) for name in names for sample in TABLE[name].samples(Samples())]

    def make(device):
        direction = placed(np.cos(np.arange(1 << 13) * 1.7 + 0.3), device)
        return direction, [[tensor(each, device) for each in sample] for _, sample in cases]

    def all_cases(direction, given):
        return [with_gradients(op, each, direction) for (op, _), each in zip(cases, given, strict=True)]

    given = make(cuda)
    got, fast = natively(all_cases, lambda: given)
    with no_fallback():
        want = all_cases(*make("cpu"))
        for i, (op, _) in enumerate(cases):
            if op.name in ("eigh", "qr", "svd"):  # each library chooses the vectors' signs
                want[i] = with_gradients(op, given[1][i], given[0])
    for (op, sample), one, other in zip(cases, got, want, strict=True):
        what = [(a.shape, a.dtype.name) if isinstance(a, np.ndarray) else a for a in sample]
        assert_same(on_cpu(one), on_cpu(other), f"{op.name} {what}", slack=4)
    compile_with_nvrtc(sources_of(calls_of(fast)), "-Ofc=max")
