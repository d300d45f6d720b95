"""`nbdl.watch`: which findings are shown, and in what order."""

from __future__ import annotations

import atexit
import linecache
import re
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from nbdl.base.errors import error, warn
from nbdl.base.interrupts import uninterrupted
from nbdl.core.deferred import unrecorded
from nbdl.diagnose import findings, sampling
from nbdl.diagnose.doctor import Doctor
from nbdl.diagnose.findings import Finding, of_error
from nbdl.diagnose.trace import Trace
from nbdl.distributed import _job

KINDS = (
    "stale-optimizer",
    "unregistered-module",
    "cleared-gradients",
    "overwritten-gradient",
    "stale-gradients",
    "broadcast",
    "mixed-samples",
    "double-activation",
    "unfit-target",
    "one-class-batches",
    "wrong-mode",
    "cut-gradient",
    "unscaled-input",
    "exploding-gradient",
    "diverging-loss",
    "non-finite",
    "error",
    "kept-graphs",
    "unused-parameter",
    "dead-units",
    "saturated-units",
    "vanishing-gradient",
)
"""Each before those that it may cause. A kind of the user's own comes before "error"."""
_EXPLAINED_BY = {"unused-parameter": ("stale-optimizer", "cleared-gradients")}
MOST_FINDINGS = 200
_IGNORE = re.compile(r"#\s*nbdl:\s*ignore(?:\[([^\]]*)\])?")

UserCheck = Callable[[Trace], Iterable[Finding] | Finding | None]


class MistakeError(RuntimeError):
    """A finding that was asked to raise. `finding` is that finding."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding)
        self.finding = finding
        self.sites, self.labels, self.summary, self.fix = (
            finding.sites,
            finding.labels,
            finding.message,
            finding.fix,
        )


def _rank(finding: Finding) -> float:
    return KINDS.index(finding.kind) if finding.kind in KINDS else KINDS.index("error") - 0.5


def _is_ignored_by_line(finding: Finding) -> bool:
    for site in finding.sites:
        more = (linecache.getline(site.filename, n) for n in range(site.lineno + 1, site.end_lineno + 1))
        for match in filter(None, map(_IGNORE.search, (site.text, *more))):
            if match[1] is None or finding.kind in re.split(r"[\s,]+", match[1]):
                return True
    return False


def _kinds(argument: str, given: str | Iterable[str], free: bool) -> frozenset[str]:
    if not isinstance(given, Iterable):
        raise error(TypeError, f"watch: expected kinds of finding as {argument}, got {given!r}")
    kinds = frozenset([given] if isinstance(given, str) else given)
    if not free and (unknown := kinds.difference(KINDS)):
        raise error(
            ValueError,
            f"watch: {argument} names no kind of finding: {', '.join(sorted(map(repr, unknown)))}",
            f"choose among {', '.join(sorted(KINDS))}",
        )
    return kinds


class _Active(threading.local):
    def __init__(self) -> None:
        self.watches: list[Watch] = []
        """Only the last is at work."""


_active = _Active()


@uninterrupted
class Watch:
    """What `nbdl.watch()` gives."""

    def __init__(
        self,
        ignore: str | Iterable[str] = (),
        raises: bool | str | Iterable[str] = False,
        checks: Sequence[UserCheck] = (),
        quiet: bool = False,
    ) -> None:
        if callable(checks) or not all(map(callable, checks)):
            raise error(TypeError, f"watch: expected a list of functions as checks, got {checks!r}")
        self._ignore = _kinds("ignore", ignore, bool(checks))
        self._raises = raises if isinstance(raises, bool) else _kinds("raises", raises, bool(checks))
        self._quiet = quiet
        self._doctor = Doctor(self._report, list(checks))
        self._findings: list[Finding] = []
        self._shown: set[tuple[Any, ...]] = set()
        self._sampler: sampling.Sampler | None = None
        self._stack: list[Watch] = []

    @property
    def findings(self) -> list[Finding]:
        """Causes come before their symptoms."""
        return sorted(self._findings, key=_rank)

    def _start(self) -> None:
        with unrecorded():
            pass
        self._stack = _active.watches
        for outer in self._stack[-1:]:
            outer._pause()
        self._stack.append(self)
        self._sampler = sampling.follow(self._doctor)

    def _pause(self) -> None:
        if self._sampler is not None:
            sampler, self._sampler = self._sampler, None
            try:
                sampler.end()
            finally:
                sampling.unfollow(self._doctor, sampler)

    def _settle(self, failure: BaseException | None = None) -> None:
        """End the step that is running, and report what waited for the end of the run."""
        if self._sampler is not None:
            self._sampler.end(failure)
        self._doctor.conclude()

    def stop(self) -> None:
        """Stop watching. A watch that this one interrupted goes on."""
        self._end(None)

    def _end(self, failure: BaseException | None) -> None:
        if self not in self._stack:
            return
        if failure is not None:
            self._raises = False
        try:
            if failure is None:
                with unrecorded():
                    pass
        except Exception as late:
            failure, self._raises = late, False
            raise
        finally:
            try:
                self._settle(failure)
            finally:
                if isinstance(failure, Exception) and not isinstance(failure, MistakeError):
                    self._findings.append(of_error(failure))
                self._pause()
                self._stack.remove(self)
                for outer in self._stack[-1:]:
                    outer._sampler = outer._sampler or sampling.follow(outer._doctor)

    def __enter__(self) -> Watch:
        if self not in self._stack:
            self._start()
        return self

    def __exit__(self, kind: Any, failure: BaseException | None, traceback: Any) -> None:
        self._end(failure)

    def _report(self, found: list[Finding]) -> None:
        fatal = None
        for each in sorted(found, key=_rank):
            key = (each.kind, *((site.filename, site.lineno) for site in each.sites[:1]))
            explained = any(kind in _EXPLAINED_BY.get(each.kind, ()) for kind, *_ in self._shown)
            if key in self._shown or len(self._shown) >= MOST_FINDINGS:
                continue
            self._shown.add(key)
            if explained or each.kind in self._ignore or _is_ignored_by_line(each):
                continue
            for reword in findings.wordings:
                each = reword(each)
            self._findings = [*self._findings[1 - MOST_FINDINGS :], each]
            if self._raises is True or (self._raises and each.kind in self._raises):
                fatal = fatal or each
            if each is not fatal and not self._quiet:
                _show(each)
        if fatal is not None:
            raise MistakeError(fatal)

    def __repr__(self) -> str:
        kinds = ", ".join(each.kind for each in self.findings) or "no findings"
        return f"<watch, {'on' if self in self._stack else 'stopped'}: {kinds}>"


def _show(finding: Finding) -> None:
    if not findings.display.elsewhere:
        rank = "" if _job.current.job is None else f"rank {_job.current.job.rank}: "
        print(f"nbdl: {rank}{finding}", file=sys.stderr, flush=True)
    for listener in list(findings.listeners):
        try:
            listener(finding)
        except Exception as failure:
            warn(f"a finding could not be shown: {failure!r}\n{finding}", RuntimeWarning)


def current() -> Watch | None:
    return _active.watches[-1] if _active.watches else None


def cell_started() -> None:
    """A cell's findings are new to its reader, since its last output has gone."""
    if (watch := current()) is not None and watch._sampler is not None:
        watch._shown.clear()
        watch._sampler.begin()


def cell_ended(failure: BaseException | None) -> None:
    if (watch := current()) is not None:
        raises, watch._raises = watch._raises, False  # there is nothing left to stop
        try:
            watch._settle(failure)
        finally:
            watch._raises = raises


def report(finding: Finding) -> None:
    """For a mistake that is noticed outside any check. Nothing happens unless this thread is watched."""
    if (watch := current()) is not None:
        watch._report([finding])


@uninterrupted
def watch(
    *,
    ignore: str | Iterable[str] = (),
    raises: bool | str | Iterable[str] = False,
    checks: Sequence[UserCheck] = (),
    quiet: bool = False,
) -> Watch:
    """Look for training mistakes on this thread, from now until `stop()` or the end of the `with` block.

    Args:
        ignore: kinds of finding to leave out. A comment `# nbdl: ignore` does that for one line.
        raises: True, or the kinds that raise `MistakeError` at the end of the step that shows them.
        checks: further functions, each given the `Trace` of a sampled step, that give or yield findings.
        quiet: only collect the findings, in the result's `findings`.
    """
    started = Watch(ignore, raises, checks, quiet)
    started._start()
    return started


@atexit.register
def _stop_all() -> None:
    for each in _active.watches[::-1]:
        each._raises = False
        each.stop()
