"""What a mistake did, measured without the doctor."""

import math

import nbdl as torch


def not_finite(losses):
    return losses, lambda: not all(map(math.isfinite, losses))


def grew(losses, factor=10):
    return losses, lambda: any(not loss < factor * losses[0] for loss in losses)


def stayed_above(losses, floor):
    """The program without its mistake goes below `floor`."""
    return losses, lambda: min(losses) > floor


def no_gradient(losses, parameter):
    return losses, lambda: parameter.grad is None or not parameter.grad.any()


def watch_still(parameter):
    """Call this before training. Its result takes the losses, and says that the parameter never moved."""
    before = parameter.detach().clone()
    return lambda losses: (losses, lambda: torch.equal(parameter, before))


def rows_interact(losses, function, x):
    """A change to the first sample changes the results of others."""

    def harmed():
        other = x.clone()
        other[0] += 1
        return not torch.allclose(function(x)[1:], function(other)[1:])

    return losses, harmed


def gradient_is_a_sum(losses, loss_of, parameter):
    """The parameter holds far more than the gradient of one loss."""

    def harmed():
        (fresh,) = torch.autograd.grad(loss_of(), parameter)
        return not parameter.grad.norm() < 2 * fresh.norm()

    return losses, harmed


def gradient_ratio(first, last):
    return (first.grad.norm() / last.grad.norm()).item()


def holds_graphs(losses, tensors):
    return losses, lambda: all(tensor.grad_fn is not None for tensor in tensors)
