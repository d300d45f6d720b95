"""Cutting the stream of ops into steps, and tracing those that somebody wants."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any
from weakref import ref

import numpy as np

from nbdl.base import events
from nbdl.base.context import Context, local
from nbdl.base.errors import warn
from nbdl.base.interrupts import uninterrupted
from nbdl.base.sites import RawSite, here
from nbdl.core.node import tick
from nbdl.diagnose.entries import Note
from nbdl.diagnose.follower import Follower
from nbdl.diagnose.journal import Key, key_of, parameters_of
from nbdl.diagnose.measures import is_finite
from nbdl.diagnose.reading import read
from nbdl.diagnose.shadows import Shadows, Undo
from nbdl.diagnose.window import Window

MOST_STEPS = 256
STEPS_PER_WAIT = 32
"""A shorter window ends without waiting for a GPU, unless a trace or a finding needs that anyway."""
LEAST_HELD, MOST_HELD = 8 << 20, 256 << 20
"""Bytes of batches that a window holds: between these, four times what is copied at its start."""
LARGE_MODELS_COPY = 1 << 20
MOST_ENTRIES = 60_000
MOST_PREPARING = 512
"""Entries before a forward pass begins. Any more are forgotten."""
MOST_INNER = 6
MOST_CALLS = 2
"""Calls of a module from one line, with no gradients, that make a step."""
PATIENCE = 0.25
"""Seconds, after which `autograd.grad` ends a step too."""
MOST_SITES = 1024
ROUTINE, COAST, BRIEF = 100, 15, 0.003
"""Once `ROUTINE` steps have brought nothing new, and take under `BRIEF` seconds, followers hear of `COAST`
more at a time. A native step pushes Python out of the caches, so each call between two steps costs a
microsecond."""


@uninterrupted
class Sampler(Window):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.followers: list[Follower] = []
        self._baseline = 0
        self._wanting: list[Follower] = []
        self._follows = self._novel = self._updating = self._calling = False
        self._began, self._started = tick(), perf_counter()
        self._boundary: Key | None = None
        self._inner: set[Key] = set()
        """Steps and passes after which the loop goes on with what came before them, as in a GAN."""
        self._skipped = 0
        self._site: Key = (0, 0)
        self._stepped = True
        """Whether an optimizer has stepped since the last backward pass."""
        self._adds = self._announced = False
        self._graph = False
        """Whether a module has been called with gradients on since the last backward pass."""
        self._count = 0
        self._calls: dict[Any, list[Any]] = {}
        """By line and mode: the site, `_count` at its last call, and its calls since that changed."""
        self._seen: dict[Key, RawSite | None] = {}
        self._optimizers: dict[int, Any] = {}
        self._routine = self._coast = self._untold = self._room = 0
        """Steps: since anything new, that may yet pass untold, and that have. Then bytes that may be held."""
        self._losses: list[tuple[RawSite | None, float]] = []

    # ---- where steps end

    def calling(self, module: Any, site: RawSite | None) -> Callable[[Any], Any] | None:
        if self._calling:
            self._calling = False
            return None
        grad = self.context.grad_enabled
        self._models[id(module)] = module
        key = (id(site[0]), site[1], type(module), grad, module.training) if site else None
        known = self._calls.get(key)
        if known is not None and known[1] != self._count:
            known[1], known[2], self.opened = self._count, 1, True
            self._graph = self._graph or grad
            return None
        self._coast = 0
        if known is None:
            if len(self._calls) >= MOST_SITES:
                self._calls.clear()
            known = self._calls[key] = [site, self._count, 0]
            self._meet()
        known[2] += 1
        if known[2] > MOST_CALLS and not grad and not self._graph:
            known[2] = 1
            self._close(None)
        self._graph = self._graph or grad
        self.opened, self._models[id(module)] = True, module
        if not grad or self._updating:
            return None
        self._calling = True
        return partial(self._returned, module, site)

    def _returned(self, module: Any, site: RawSite | None, result: Any) -> Any:
        self._tell("on_repeat", module, site, result)
        return result

    def _meet(self) -> None:
        """A line is new. Its step is traced from here if that can be done, and otherwise the next is."""
        self._novel = True
        if not self.detailed and not self._pending():
            self._wanting = self._poll()
            if self._wanting:
                self._restart()
                self.detailed = True

    def _see(self, site: RawSite | None) -> None:
        if len(self._seen) >= MOST_SITES:
            self._seen.clear()
        self._seen[key_of(site)], self._novel = site, True

    def editing(self, parameter: Any, site: RawSite | None) -> None:
        if key_of(site) not in self._seen:
            self._see(site)
        if self._novel and not self._updating and len(self.edits) < MOST_SITES:
            self.edits[id(parameter)] = site

    def differentiating(self, plan: Any, outputs: Any, site: RawSite | None, adds: bool) -> None:
        Window.differentiating(self, plan, outputs, site, adds)
        self._count += 1
        self._graph = False
        self.opened, self._adds, self._site = True, adds, (id(site[0]), site[1]) if site else (0, 0)
        if self._site not in self._seen:
            self._see(site)
        elif self._coast:
            return
        if self.detailed and self._boundary is not None and _earliest(plan) < self._began:
            self._inner.add(self._boundary)
        for follower in self.followers:
            try:
                follower.on_pass(plan)
            except Exception as failure:
                self._drop(follower, failure)

    def differentiated(self) -> None:
        if self.detailed or self.context.recorder is None:
            self.entries.append(Note("differentiated", (), None, None))
        if self._adds and not self._updating:
            stepped, self._stepped = self._stepped, False
            if not stepped:
                self._close(self._site)
        elif not self._updating and perf_counter() - self._started > PATIENCE:
            self._close(self._site)

    def stepping(self, optimizer: Any) -> None:
        self._updating = True
        known = self._optimizers.get(id(optimizer))
        if known is None or known() is not optimizer:
            self._optimizers = {key: each for key, each in self._optimizers.items() if each() is not None}
            self._optimizers[id(optimizer)], self._novel = ref(optimizer), True
            self._tell("on_optimizer")
        own = (id(optimizer), 0)
        if self._boundary not in (None, own) and (self._stepped or (self.detailed and _starves(optimizer))):
            self._inner.add(self._boundary)
        if self.is_large and not self._pending():
            self._look_at_gradients()
        if self.detailed:
            self.opened = True
            self.entries.append(Note("stepping", self.uses_of(optimizer), here(2), None, optimizer))

    def _look_at_gradients(self) -> None:
        """Once the step has written the parameters, which have no copies, it cannot be run again."""
        arrays = (
            getattr(each._grad._data, "array", None)
            for each in self.leaves()
            if each._grad is not None and each.is_cpu
        )
        if not all(map(is_finite, arrays)):
            self.alarmed = True
            self.finish(restart=True)

    def stepped(self, optimizer: Any) -> None:
        self._updating, self._stepped = False, True
        if self.detailed:
            self.entries.append(Note("stepped", self.uses_of(optimizer), here(2), None))
        self._close((id(optimizer), 0))

    def _close(self, boundary: Key | None) -> None:
        if boundary in self._inner and self._skipped < MOST_INNER:
            self._skipped += 1
            return
        self._boundary, self._skipped, self.closing = boundary, 0, True
        if not self._pending():
            self.settled()

    def settled(self, replayed: bool = False) -> None:
        if not self.closing and not (replayed and self._announced):
            self.overflowed()
        elif self._coast and not self._novel and self.held <= self._room:
            self._coast -= 1
            self._untold += 1
            self.steps.append(self.next_step())
            self._announced = self._graph = False
        else:
            self.finish()

    def overflowed(self) -> None:
        if self.opened or not self.detailed:
            full = len(self.entries) > MOST_ENTRIES or self.held - self.largest - self._baseline > MOST_HELD
        else:
            full = len(self.entries) > MOST_PREPARING or self.held - self.largest > LEAST_HELD
        if full:
            self.closing = True
            if not self._pending():
                self.finish(restart=True)

    def finish(self, failure: BaseException | None = None, restart: bool = False) -> None:
        """End the step here. No recorded op may be waiting."""
        opened, traced, count, self._untold = self.opened, self.detailed, self._untold + 1, 0
        self._routine, brief = 0 if self._novel else self._routine + count, perf_counter() - self._started
        self._tell_losses()
        entries = self.next_step()
        self.steps.append(entries)
        if traced and opened:
            with self.aside():
                trace = read(entries, self.passes, Shadows(self.undo), fresh=failure is None)
                trace.follows, trace.failure = self._follows, failure
                for follower in self._wanting:
                    self._safely(follower, follower.on_trace, trace)
                trace.release()
            self._novel, self.edits = False, {}
        if len(self.steps) == 1:
            self._baseline = self.held
        self._follows = traced and (opened or self._follows)
        self._wanting = self._poll() if opened else []
        self._novel = self._announced = self._graph = False
        self.detailed = bool(self._wanting)
        room = min(MOST_HELD, max(LEAST_HELD, 4 * self.undo.bytes))
        if not self.undo.complete:
            self.is_large, self.undo.limit = True, LARGE_MODELS_COPY
        restart = restart or traced or self.detailed or len(self.steps) >= MOST_STEPS
        for follower in self.followers:
            restart = restart or follower.hurried
        if restart or self.is_large or self.held - self._baseline > room:
            self.failure = failure
            self._restart(restart or len(self.steps) >= STEPS_PER_WAIT)
        self._started, self._room = perf_counter(), self._baseline + room
        if self._routine >= ROUTINE and brief < BRIEF * count and self.steps and not self.detailed:
            self._coast = 0 if any(each.is_attentive() for each in self.followers) else COAST
        for follower in self.followers:
            try:
                follower.on_steps(count)
            except Exception as raised:
                if hasattr(raised, "finding"):  # the user asked for it
                    raise
                self._drop(follower, raised)

    def _restart(self, may_wait: bool = True) -> None:
        self.may_wait = may_wait
        self._tell_losses()
        if may_wait and self.context.late_losses is not None:
            self.context.late_losses.deliver(wait=True)
        if self.entries:
            self.steps.append(self.next_step())
        with self.aside():
            self._tell("on_window", self)
        self._leaves = self.leaves()
        self.forget()
        self.steps, self._baseline, self._began, self._models = [], 0, tick(), {}
        self.failure, self.unstepped, self.alarmed = None, False, False

    def begin(self) -> None:
        """Start afresh, as a notebook's cell does."""
        self._calls, self._seen, self._inner, self._boundary = {}, {}, set(), None
        self._stepped, self._updating, self._calling, self._follows = True, False, False, False
        self.detailed = False
        self._meet()

    def end(self, failure: BaseException | None = None) -> None:
        """End the step that is running, and hold nothing."""
        if not self._pending():
            self.unstepped = not self._stepped
            try:
                self.finish(failure, restart=True)
            finally:
                self.undo, self.is_large, self._leaves = Undo(), False, []

    # ---- telling the followers

    def _poll(self) -> list[Follower]:
        wanting = []
        for follower in self.followers:
            try:
                if follower.wants_trace(self._novel):
                    wanting.append(follower)
            except Exception as failure:
                self._drop(follower, failure)
        return wanting and [each for each in self.followers if each in wanting or each.joins()]

    def _tell(self, method: str, *arguments: Any) -> None:
        for follower in self.followers:
            self._safely(follower, getattr(follower, method), *arguments)

    def _safely(self, follower: Follower, method: Callable[..., Any], *arguments: Any) -> None:
        try:
            method(*arguments)
        except Exception as failure:
            self._drop(follower, failure)

    def _drop(self, follower: Follower, failure: Exception) -> None:
        self.followers = [each for each in self.followers if each is not follower]
        warn(f"{type(follower).__name__} stopped watching after it failed: {failure!r}", RuntimeWarning)

    def on_backward(self, site: RawSite | None, loss: float | None) -> None:
        if local.context is self.context:
            self.opened = self._announced = True
            if loss is not None:
                self._losses.append((site, loss))
                if not self._coast or loss - loss:  # it is not finite
                    self._tell_losses()

    def _tell_losses(self) -> None:
        losses, self._losses, self._coast = self._losses, [], 0
        for site, loss in losses:
            self.on_late_loss(site, loss)

    def on_late_loss(self, site: RawSite | None, loss: float) -> None:
        if local.context is self.context:
            for follower in self.followers:
                try:
                    follower.on_loss(site, loss)
                except Exception as failure:
                    self._drop(follower, failure)


def _starves(optimizer: Any) -> bool:
    return all(each._grad is None for each in parameters_of(optimizer))


def _earliest(plan: Any) -> float:
    return min((node.time for node in plan.nodes), default=np.inf)


def current() -> Sampler | None:
    return local.context.journal


@uninterrupted
def follow(follower: Follower) -> Sampler:
    """Tell `follower` of this thread's steps, starting with the next op."""
    context = local.context
    sampler = context.journal
    if sampler is None:
        sampler = context.journal = Sampler(context)
        events.subscribe(sampler)
    else:
        sampler.end()
    if follower not in sampler.followers:
        sampler.followers = [*sampler.followers, follower]
    sampler.begin()
    return sampler


def unfollow(follower: Follower, sampler: Sampler) -> None:
    sampler.followers = [each for each in sampler.followers if each is not follower]
    sampler._wanting = [each for each in sampler._wanting if each is not follower]
    if not sampler.followers:
        events.unsubscribe(sampler)
        if sampler.context.journal is sampler:
            sampler.context.journal = None


def _leave_to_the_parent() -> None:
    local.context.journal = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_the_parent)
