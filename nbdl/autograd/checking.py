"""Comparing gradients with finite differences."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from nbdl import core
from nbdl.base.errors import error, unsupported, warn
from nbdl.core import Tensor
from nbdl.core.autograd import grad


class GradcheckError(RuntimeError):
    """A gradient differs from its finite difference."""


def _listed(given: Any) -> tuple[Any, ...]:
    return tuple(given) if isinstance(given, tuple | list) else (given,)


def _floats(result: Any) -> list[Tensor]:
    return [out for out in _listed(result) if isinstance(out, Tensor) and out.is_floating_point()]


def _wanted(inputs: Sequence[Any]) -> dict[int, Tensor]:
    return {i: x for i, x in enumerate(inputs) if isinstance(x, Tensor) and x.requires_grad}


def _flat(tensor: Tensor) -> np.ndarray:
    return np.array(tensor.detach().double()._values()).ravel()


def _numerical(func: Callable[..., Any], inputs: Sequence[Any], x: Tensor, eps: float) -> list[np.ndarray]:
    """Each output's Jacobian. `x` is moved in place, because `func` may also reach it as a parameter."""
    columns, data = [], x.data
    for position in np.ndindex(*x.shape):
        before, ends = data[position].item(), []
        try:
            for step in (eps, -eps):
                data[position] = before + step
                ends.append([_flat(out) for out in _floats(func(*inputs))])
        finally:
            data[position] = before
        columns.append([(above - below) / (2 * eps) for above, below in zip(*ends, strict=True)])
    return [np.stack(parts, 1) for parts in zip(*columns, strict=True)]


def _analytical(out: Tensor, x: Tensor) -> np.ndarray:
    jacobian = np.zeros((out.numel(), x.numel()))
    for i, row in enumerate(jacobian if out.requires_grad else ()):
        # Not 1, which would pass a backward that forgets to multiply by the gradient that it is given.
        seed = (core.arange(out.numel(), device=out.device) == i).reshape(out.shape) * -2.0
        row[:] = _flat(grad(out, x, seed, retain_graph=True, materialize_grads=True)[0]) / -2
    return jacobian


def _faults(
    func: Callable[..., Any], inputs: Sequence[Any], eps: float, atol: float, rtol: float, nondet_tol: float
) -> Iterator[str]:
    outputs = _floats(func(*inputs))
    compared = [i for i, out in enumerate(outputs) if out.requires_grad] or range(len(outputs))
    for j, x in _wanted(inputs).items():
        numerical = _numerical(func, inputs, x, eps)
        for i in compared if x.numel() else ():
            got, want = _analytical(outputs[i], x), numerical[i]
            if not np.allclose(got, want, rtol, atol):
                both = f"numerical:\n{want}\nanalytical:\n{got}"
                yield f"Jacobian mismatch for output {i} with respect to input {j}\n{both}"
            if not np.allclose(got, _analytical(outputs[i], x), 0, nondet_tol):
                yield f"two backward passes gave different gradients of output {i} for input {j}"


def _refuse(name: str, **options: Any) -> None:
    for option, value in options.items():
        if value:
            raise unsupported(name, option, value)


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_batched_forward_grad: bool = False,
    check_forward_ad: bool = False,
    check_backward_ad: bool = True,
    fast_mode: bool = False,
    masked: bool | None = None,
) -> bool:
    """Whether the gradients of `func`, for the inputs that require one, agree with finite differences.

    The inputs should be float64. The whole Jacobian is compared, with `fast_mode` too. A gradient always has
    its input's dtype and no backward is called without one, so those two checks cannot fail.
    """
    _refuse(
        "gradcheck",
        check_batched_grad=check_batched_grad,
        check_batched_forward_grad=check_batched_forward_grad,
        check_forward_ad=check_forward_ad,
        masked=masked,
    )
    if not check_backward_ad:
        raise unsupported("gradcheck", "check_backward_ad", False)
    inputs = _listed(inputs)
    if not _wanted(inputs):
        raise error(ValueError, "gradcheck: no input requires grad", "call .requires_grad_() on one")
    for i, x in _wanted(inputs).items():
        if x.dtype is not core.float64:
            warn(f"gradcheck: input {i} is {x.dtype}, and finite differences need float64")
    with core.enable_grad():
        fault = next(_faults(func, inputs, eps, atol, rtol, nondet_tol), None)
    if fault is not None and raise_exception:
        raise error(GradcheckError, fault)
    return fault is None


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Any,
    grad_outputs: Any = None,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    gen_non_contig_grad_outputs: bool = False,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_fwd_over_rev: bool = False,
    check_rev_over_rev: bool = True,
    fast_mode: bool = False,
    masked: bool = False,
) -> bool:
    """`gradcheck` of the gradients of `func`, in its inputs and in `grad_outputs`, by default random."""
    _refuse(
        "gradgradcheck",
        check_batched_grad=check_batched_grad,
        check_fwd_over_rev=check_fwd_over_rev,
        masked=masked,
    )
    if not check_rev_over_rev:
        raise unsupported("gradgradcheck", "check_rev_over_rev", False)
    inputs = _listed(inputs)

    def differentiable(*arguments: Any) -> list[Tensor]:
        with core.enable_grad():
            return [out for out in _floats(func(*arguments)) if out.requires_grad]

    def gradients(*arguments: Any) -> tuple[Tensor, ...]:
        given, seeds = arguments[: len(inputs)], arguments[len(inputs) :]
        wanted = list(_wanted(given).values())
        return grad(differentiable(*given), wanted, seeds, create_graph=True, materialize_grads=True)

    if grad_outputs is None:
        step = 2 if gen_non_contig_grad_outputs else 1
        grad_outputs = [
            (core.rand(*out.shape, step, dtype=out.dtype, device=out.device) * 2 - 1)[..., 0].requires_grad_()
            for out in differentiable(*inputs)
        ]
    return gradcheck(
        gradients,
        inputs + _listed(grad_outputs),
        eps=eps,
        atol=atol,
        rtol=rtol,
        raise_exception=raise_exception,
        nondet_tol=nondet_tol,
    )
