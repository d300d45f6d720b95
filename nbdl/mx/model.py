"""Checkpoints: `PREFIX-symbol.json` and `PREFIX-EPOCH.params`."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

from nbdl.base.errors import error
from nbdl.mx import ndarray as nd
from nbdl.mx import symbol as sym
from nbdl.mx.base import MXNetError, explain_missing

__all__ = ["BatchEndParam", "load_checkpoint", "load_params", "save_checkpoint"]

Params = dict[str, Any]


class BatchEndParam(NamedTuple):
    epoch: int
    nbatch: int
    eval_metric: Any
    locals: Any


def write_params(fname: str, arg_params: Mapping[str, Any], aux_params: Mapping[str, Any]) -> None:
    groups = {"arg": arg_params, "aux": aux_params}
    nd.save(
        fname, {f"{kind}:{name}": array for kind, group in groups.items() for name, array in group.items()}
    )


def read_params(fname: str) -> tuple[Params, Params]:
    groups: dict[str, Params] = {"arg": {}, "aux": {}}
    saved = nd.load(fname) or {}
    for key in saved:
        kind, _, name = key.partition(":") if isinstance(key, str) else ("", "", "")
        if kind not in groups:
            fix = "a file from save_parameters is loaded with the block's load_parameters"
            raise error(
                MXNetError, f"{fname!r} is no checkpoint: its names do not start with arg: or aux:", fix
            )
        groups[kind][name] = saved[key]
    return groups["arg"], groups["aux"]


def save_checkpoint(
    prefix: str, epoch: int, symbol: Any, arg_params: Params, aux_params: Params, remove_amp_cast: bool = True
) -> None:
    if symbol is not None:
        symbol.save(f"{prefix}-symbol.json")
    write_params(f"{prefix}-{epoch:04d}.params", arg_params, aux_params)
    logging.info('Saved checkpoint to "%s-%04d.params"', prefix, epoch)


def load_params(prefix: str, epoch: int) -> tuple[Params, Params]:
    return read_params(f"{prefix}-{epoch:04d}.params")


def load_checkpoint(prefix: str, epoch: int) -> tuple[Any, Params, Params]:
    return sym.load(f"{prefix}-symbol.json"), *load_params(prefix, epoch)


explain_missing(__name__, FeedForward="the model class that Module replaced")
