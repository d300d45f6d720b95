"""What the doctor reports."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from nbdl.base.sites import Site, own_files, resolve

MOST_SITES = 4


@dataclass(frozen=True)
class Finding:
    """A mistake, with the lines that it comes from. All of it is plain data."""

    kind: str
    """Such as "cut-gradient". An exception's kind is "error"."""
    message: str
    fix: str = ""
    sites: tuple[Site, ...] = ()
    """At most four, the likeliest cause first."""
    labels: tuple[str, ...] = ()
    """What happened at each site, such as "cut at"."""
    evidence: tuple[str, ...] = ()
    """What was measured, a line each."""
    path: tuple[Site, ...] = ()
    """For a NaN or an infinity: the ops that carried it, from its birth on."""

    def __str__(self) -> str:
        lines = [f"[{self.kind}] {self.message}", *(f"  {line}" for line in self.evidence)]
        for label, site in zip(self.labels, self.sites, strict=True):
            lines += [f"  {label} {site}", *(f"    {line}" for line in site.excerpt())]
        return "\n".join([*lines, f"  fix: {self.fix}"] if self.fix else lines)


def located(places: Iterable[tuple[str, Site | None]]) -> tuple[tuple[Site, ...], tuple[str, ...]]:
    """The first few distinct sites, and their labels."""
    labels: dict[Site, str] = {}
    for label, site in places:
        if site is not None and len(labels) < MOST_SITES:
            labels.setdefault(site, label)
    return tuple(labels), tuple(labels.values())


def of_error(failure: BaseException) -> Finding:
    """An exception as a finding. One of nbdl's own brings its sites; any other has its innermost lines."""
    known = vars(failure)
    sites = known.get("sites", ())
    places = list(zip(known.get("labels", ("at",) * len(sites)), sites, strict=True))
    if not places:
        entry = failure.__traceback__
        while entry is not None:
            if not own_files[entry.tb_frame.f_code.co_filename]:
                places.insert(0, ("called at", resolve((entry.tb_frame.f_code, entry.tb_lasti))))
            entry = entry.tb_next
        places[:1] = [("at", site) for _, site in places[:1]]
    message = f"{type(failure).__name__}: {known.get('summary', failure)}"
    return Finding("error", message, known.get("fix", ""), *located(places), known.get("evidence", ()))


wordings: list[Callable[[Finding], Finding]] = []
"""Each may put a finding in the terms of another front, such as MXNet's."""

listeners: list[Callable[[Finding], None]] = []
"""Each is told of every new finding, on the thread that made it. The panel and the editor's marks are two."""


class _Display:
    elsewhere = False
    """Whether a listener puts findings where the user reads. If not, they are printed."""


display = _Display()
