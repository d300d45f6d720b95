"""Running the CPU's test cases on a device, with the CPU as the referee."""

import functools
import warnings

import numpy as np

import nbdl
from tests.parity import assert_same

FACTORIES = """arange as_tensor asarray empty eye full linspace logspace ones rand randint randn randperm
    scalar_tensor tensor tril_indices triu_indices zeros hann_window hamming_window bartlett_window
    blackman_window kaiser_window"""


class On:
    """nbdl, where a case's own tensors are made on `device`.

    A default device would not do: it would hide the places where nbdl forgets to pass one on.
    """

    def __init__(self, device):
        self.place = device
        for name in FACTORIES.split():
            if hasattr(nbdl, name):
                setattr(self, name, functools.partial(getattr(nbdl, name), device=device))

    def __getattr__(self, name):
        return getattr(nbdl, name)


def tensors(device, arrays, turned=False, grad=True):
    """With `turned`, their dimensions are reversed in memory, and there are gaps between the elements."""
    made = []
    for array in arrays:
        if isinstance(array, np.ndarray):
            tensor = nbdl.tensor(np.asarray(array), device=device)
            if turned and array.ndim:
                back = tuple(reversed(range(array.ndim)))
                tensor = nbdl.stack([tensor.permute(back)] * 2, -1)[..., 1].permute(back).detach()
            array = tensor.requires_grad_(grad and type(array) is np.ndarray and array.dtype.kind == "f")
        made.append(array)
    return made


def fetched(result, device=None):
    """On the CPU. Every tensor in it has to have been on `device`, if that is given."""
    if isinstance(result, tuple | list):
        return [fetched(each, device) for each in result]
    if not isinstance(result, nbdl.Tensor):
        return result
    assert device is None or result.device == device
    result = result.detach().cpu()
    return result.float() if result.dtype is nbdl.bfloat16 else result


def check(run, device, slack=8, placed=True, what=""):
    """`run(t)` gives the same with `t` on `device` as with `t` on the CPU."""
    with warnings.catch_warnings(action="ignore"):
        got, want = run(On(device)), run(On("cpu"))
    assert_same(fetched(got, device if placed else None), fetched(want), what, slack)
