"""Mistakes that only MXNet's rules make possible, as findings for the doctor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nbdl.base.sites import RawSite


def overwritten(lost: Sequence[tuple[Any, RawSite | None]], site: RawSite | None) -> None:
    pass
