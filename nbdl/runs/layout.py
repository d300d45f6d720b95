"""What a run's checkpoint holds, so that one that was edited is refused before anything is restored."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from nbdl.core import Tensor


@dataclass
class _Either:
    shapes: tuple[Any, ...]


def _maybe(shape: Any) -> _Either:
    return _Either((shape, None))


# A tuple stands for exactly its items, a list for any number of its one, and `{str: x}` for any names.
_NUMBER, _RANDOM = _Either((float, int)), {str: object}
_RECORDERS = {str: [{"programs": [str], "sightings": {str: int}, "counts": {str: _NUMBER}}]}
_MODES = {"gradients": [_maybe(Tensor)], "training": [object], "recorders": _RECORDERS}
_OWN = {
    "state": {str: object},
    "rest": {
        **_MODES,
        "random": _RANDOM,
        "random_of_loops": [(_RANDOM, _maybe(_RANDOM))],
        "optimizers": {str: (str, {str: str})},
        "totals": {str: (_NUMBER, int)},
        "epoch_start": _maybe({**_MODES, "state": {str: object}}),
        "next": _maybe(str),
    },
}
_CHECKPOINT = {
    **_OWN,
    "step": int,
    "epoch": _maybe(int),
    "seconds": float,
    "metrics_size": int,
    "loops": [(str, int)],
    "other_ranks": [{"state": {str: object}, "rest": {str: object}}],
}
_MAY_LACK = ("optimizers",)


def misfit(saved: dict[str, Any]) -> str | None:
    """The path of a part that is missing or wrong."""
    if (wrong := _misfit(saved, _CHECKPOINT)) is not None:
        return wrong
    units = [unit for unit, _ in saved["loops"]]
    if units not in (["step"], ["epoch"], ["epoch", "step"]):
        return "['loops']"
    rounds = [at_round for _, at_round in saved["rest"]["random_of_loops"]]
    if len(rounds) != len(units) or None in rounds[:-1]:
        return "['rest']['random_of_loops']"
    for rank, own in enumerate(saved["other_ranks"]):
        if (wrong := _misfit({part: saved[part] | own[part] for part in _OWN}, _OWN)) is not None:
            return f"['other_ranks'][{rank}]{wrong}"
    return None


def _misfit(value: Any, shape: Any) -> str | None:
    parts: list[tuple[Any, Any, Any]] = []
    match shape:
        case _Either():
            wrongs = [_misfit(value, each) for each in shape.shapes]
            return None if None in wrongs else wrongs[0]
        case None:
            fits = value is None
        case type() if shape is int:
            fits = isinstance(value, int) and 0 <= value < 2**63
        case type():
            fits = isinstance(value, shape)
        case list() | tuple():
            fits = isinstance(value, list | tuple) and (isinstance(shape, list) or len(value) == len(shape))
            parts = [(i, each, shape[i % len(shape)]) for i, each in enumerate(value if fits else ())]
        case _ if str in shape:
            fits = isinstance(value, dict) and all(isinstance(key, str) for key in value)
            parts = [(key, value[key], shape[str]) for key in (value if fits else ())]
        case _:
            fits = isinstance(value, dict)
            keys = [key for key in shape if key in value or key not in _MAY_LACK] if fits else []
            parts = [(key, value.get(key, ...), shape[key]) for key in keys]
    for key, part, expected in parts:
        if (wrong := _misfit(part, expected)) is not None:
            return f"[{key!r:.40}]{wrong}"
    return None if fits else ""
