"""The built-in optimizers, with MXNet's formulas. Decay and epsilon are not where PyTorch has them."""

from __future__ import annotations

import math
from typing import Any

from nbdl.mx import ndarray as nd
from nbdl.mx.optimizer.optimizer import Fused, Optimizer, Step, Term, register

Numbers = dict[str, float | None]


def _mix(mean: Term, value: Term, kept: Term, rest: Term) -> None:
    mean.set(mean * kept + value * rest)


def _betas(beta1: float, beta2: float, epsilon: float) -> Numbers:
    return {"beta1": beta1, "rest1": 1 - beta1, "beta2": beta2, "rest2": 1 - beta2, "epsilon": epsilon}


@register
class SGD(Fused):
    def __init__(self, momentum: float = 0.0, lazy_update: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum, self._states = momentum, int(momentum != 0)

    def _numbers(self, lr: float, count: int) -> Numbers:
        return {"momentum": self.momentum}

    @staticmethod
    def _formula(s: Step, velocity: Term | None = None) -> None:
        change = s.decayed(s.clipped()) * s.lr
        if velocity is None:
            return s.weight.set(s.weight - change)
        velocity.set(velocity * s.momentum - change)
        s.weight.set(s.weight + velocity)


@register
class NAG(SGD):
    @staticmethod
    def _formula(s: Step, velocity: Term | None = None) -> None:
        change = s.decayed(s.clipped()) * s.lr
        if velocity is None:
            return s.weight.set(s.weight - change)
        kept = velocity * s.momentum
        s.weight.set(s.weight + (kept - change) * s.momentum - change)
        velocity.set(kept - s.decayed(s.clipped()) * s.lr)  # MXNet takes this decay from the new weight


@register
class Signum(Fused):
    def __init__(
        self, learning_rate: float = 0.01, momentum: float = 0.9, wd_lh: float = 0.0, **kwargs: Any
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.momentum, self.wd_lh, self._states = momentum, wd_lh, int(momentum != 0)

    def _numbers(self, lr: float, count: int) -> Numbers:
        return {"momentum": self.momentum, "rest": 1 - self.momentum, "shrunk": 1 - lr * self.wd_lh}

    @staticmethod
    def _formula(s: Step, velocity: Term | None = None) -> None:
        if velocity is None:
            return s.weight.set(s.weight - s.decayed(s.grad.op("sign")) * s.lr)
        _mix(velocity, -s.decayed(s.clipped()), s.momentum, s.rest)
        s.weight.set(s.weight * s.shrunk + velocity.op("sign") * s.lr)


class _Moments(Fused):
    _states = 2

    def __init__(self, beta1: float, beta2: float, epsilon: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.beta1, self.beta2, self.epsilon = beta1, beta2, epsilon


@register
class Adam(_Moments):
    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        lazy_update: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(beta1, beta2, epsilon, learning_rate=learning_rate, **kwargs)

    def _numbers(self, lr: float, count: int) -> Numbers:
        rate = lr * math.sqrt(1 - self.beta2**count) / (1 - self.beta1**count)
        return {"lr": rate, **_betas(self.beta1, self.beta2, self.epsilon)}

    @staticmethod
    def _formula(s: Step, mean: Term, square: Term) -> None:
        grad = s.decayed_then_clipped()
        _mix(mean, grad, s.beta1, s.rest1)
        _mix(square, grad * grad, s.beta2, s.rest2)
        s.weight.set(s.weight - mean * s.lr / (square.sqrt() + s.epsilon))


@register
class Adamax(_Moments):
    def __init__(
        self, learning_rate: float = 0.002, beta1: float = 0.9, beta2: float = 0.999, **kwargs: Any
    ) -> None:
        super().__init__(beta1, beta2, 0, learning_rate=learning_rate, **kwargs)

    def _numbers(self, lr: float, count: int) -> Numbers:
        return {"lr": lr / (1 - self.beta1**count), **_betas(self.beta1, self.beta2, 0)}

    @staticmethod
    def _formula(s: Step, mean: Term, peak: Term) -> None:
        grad = s.decayed_then_clipped()
        _mix(mean, grad, s.beta1, s.rest1)
        peak.set((peak * s.beta2).op("maximum", grad.op("abs")))
        s.weight.set(s.weight - mean * s.lr / peak)


@register
class Nadam(_Moments):
    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        schedule_decay: float = 0.004,
        **kwargs: Any,
    ) -> None:
        super().__init__(beta1, beta2, epsilon, learning_rate=learning_rate, **kwargs)
        self.schedule_decay, self.m_schedule = schedule_decay, 1.0

    def _update_all(self, *arguments: Any) -> None:
        Optimizer._update_all(self, *arguments)  # MXNet's schedule moves on with every parameter

    def _numbers(self, lr: float, count: int) -> Numbers:
        now, coming = (self.beta1 * (1 - 0.96 ** (t * self.schedule_decay) / 2) for t in (count, count + 1))
        self.m_schedule *= now
        shares = {
            "of_grad": (1 - now) / (1 - self.m_schedule),
            "of_mean": coming / (1 - self.m_schedule * coming),
        }
        return {**shares, "bias": 1 - self.beta2**count, **_betas(self.beta1, self.beta2, self.epsilon)}

    @staticmethod
    def _formula(s: Step, mean: Term, square: Term) -> None:
        grad = s.decayed_then_clipped()
        _mix(mean, grad, s.beta1, s.rest1)
        _mix(square, grad * grad, s.beta2, s.rest2)
        s.weight.set(
            s.weight - (grad * s.of_grad + mean * s.of_mean) * s.lr / ((square / s.bias).sqrt() + s.epsilon)
        )


@register
class FTML(_Moments):
    _states = 3

    def __init__(
        self, beta1: float = 0.6, beta2: float = 0.999, epsilon: float = 1e-8, **kwargs: Any
    ) -> None:
        super().__init__(beta1, beta2, epsilon, **kwargs)

    def _numbers(self, lr: float, count: int) -> Numbers:
        scales = {"scale": (1 - self.beta1**count) / lr, "bias": 1 - self.beta2**count}
        return {**scales, **_betas(self.beta1, self.beta2, self.epsilon)}

    @staticmethod
    def _formula(s: Step, divisor: Term, square: Term, total: Term) -> None:
        grad = s.decayed_then_clipped()
        _mix(square, grad * grad, s.beta2, s.rest2)
        latest = ((square / s.bias).sqrt() + s.epsilon) * s.scale
        total.set(total * s.beta1 + grad * s.rest1 - (latest - divisor * s.beta1) * s.weight)
        divisor.set(latest)
        s.weight.set(-total / latest)


@register
class AdaGrad(Fused):
    _states = 1

    def __init__(self, eps: float = 1e-7, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.float_stable_eps = eps

    def _numbers(self, lr: float, count: int) -> Numbers:
        return {"epsilon": self.float_stable_eps}

    @staticmethod
    def _formula(s: Step, squares: Term) -> None:
        grad = s.clipped()
        squares.set(squares + grad * grad)
        s.weight.set(s.weight - s.decayed(grad / (squares + s.epsilon).sqrt()) * s.lr)


@register
class AdaDelta(Fused):
    """It has no use for a learning rate."""

    _states = 2

    def __init__(self, rho: float = 0.9, epsilon: float = 1e-5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rho, self.epsilon = rho, epsilon

    def _numbers(self, lr: float, count: int) -> Numbers:
        return {"rho": self.rho, "rest": 1 - self.rho, "epsilon": self.epsilon}

    @staticmethod
    def _formula(s: Step, square: Term, moved: Term) -> None:
        grad = s.clipped()
        _mix(square, grad * grad, s.rho, s.rest)
        change = grad * (moved + s.epsilon).sqrt() / (square + s.epsilon).sqrt()
        _mix(moved, change * change, s.rho, s.rest)
        s.weight.set(s.weight - s.decayed(change))


@register
class RMSProp(Fused):
    def __init__(
        self,
        learning_rate: float = 0.001,
        gamma1: float = 0.9,
        gamma2: float = 0.9,
        epsilon: float = 1e-8,
        centered: bool = False,
        clip_weights: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.gamma1, self.gamma2, self.epsilon, self.clip_weights = gamma1, gamma2, epsilon, clip_weights
        self.centered, self._states = centered, 3 if centered else 1

    def _numbers(self, lr: float, count: int) -> Numbers:
        return {**_betas(self.gamma1, self.gamma2, self.epsilon), "bound": self.clip_weights or None}

    @staticmethod
    def _formula(s: Step, square: Term, *centred: Term) -> None:
        grad = s.decayed_then_clipped()
        _mix(square, grad * grad, s.beta1, s.rest1)
        if not centred:
            return s.weight.set((s.weight - grad * s.lr / (square + s.epsilon).sqrt()).clip(s.bound))
        mean, velocity = centred
        _mix(mean, grad, s.beta1, s.rest1)
        velocity.set(velocity * s.beta2 - grad * s.lr / (square - mean * mean + s.epsilon).sqrt())
        s.weight.set((s.weight + velocity).clip(s.bound))


@register
class Ftrl(Fused):
    _states = 2

    def __init__(
        self, lamda1: float = 0.01, learning_rate: float = 0.1, beta: float = 1, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.lamda1, self.lr, self.beta = lamda1, learning_rate, beta

    def _numbers(self, lr: float, count: int) -> Numbers:
        return {"threshold": self.lamda1, "beta": self.beta}

    @staticmethod
    def _formula(s: Step, total: Term, squares: Term) -> None:
        grad = s.clipped()
        total.set(total + grad - ((squares + grad * grad).sqrt() - squares.sqrt()) * s.weight / s.lr)
        squares.set(squares + grad * grad)
        divisor = (squares.sqrt() + s.beta) / s.lr
        s.weight.set((total.clip(s.threshold) - total) / (divisor if s.wd is None else divisor + s.wd))


@register
class SGLD(Optimizer):
    """Half a step of SGD, and Gaussian noise."""

    def update(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        lr, wd, grad = self._prepared(index, grad)
        weight += nd.random.normal_like(weight, scale=math.sqrt(lr)) - (grad + wd * weight) * (lr / 2)


@register
class DCASGD(Optimizer):
    def __init__(self, momentum: float = 0.0, lamda: float = 0.04, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum, self.lamda = momentum, lamda

    def create_state(self, index: Any, weight: Any) -> Any:
        return weight.zeros_like(), weight.copy()

    def update(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        (lr, wd, grad), (velocity, before) = self._prepared(index, grad), state
        compensated = grad + wd * weight + self.lamda * grad.square() * (weight - before)
        velocity[:] = self.momentum * velocity - lr * compensated
        before[:] = weight
        weight += velocity


@register
class LAMB(Optimizer):
    """Adam's direction, at a length in proportion to the parameter's."""

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-6,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
        bias_correction: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.beta1, self.beta2, self.epsilon, self.bias_correction = beta1, beta2, epsilon, bias_correction
        self.lower_bound, self.upper_bound = lower_bound, upper_bound

    def create_state(self, index: Any, weight: Any) -> Any:
        return weight.zeros_like(), weight.zeros_like()

    def update(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        (lr, wd, grad), (mean, square) = self._prepared(index, grad), state
        mean[:] = self.beta1 * mean + (1 - self.beta1) * grad
        square[:] = self.beta2 * square + (1 - self.beta2) * grad.square()
        if self.bias_correction:
            count = self._index_update_count[index]
            mean, square = mean / (1 - self.beta1**count), square / (1 - self.beta2**count)
        direction = mean / (square.sqrt() + self.epsilon) + wd * weight
        own, its = weight.norm().clip(self.lower_bound or 0, self.upper_bound or math.inf), direction.norm()
        weight -= lr * nd.where(own * its, own / its, own.ones_like()) * direction
