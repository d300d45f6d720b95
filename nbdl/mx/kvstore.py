"""Names for how gradients are summed within one process, which programs hand to Trainer and Module."""

from __future__ import annotations

from typing import Any, NoReturn

from nbdl.mx.base import explain_missing, left_out
from nbdl.mx.optimizer._updater import expect_local

__all__ = ["KVStore", "create"]


class KVStore:
    rank = 0
    num_workers = 1

    def __init__(self, type: str) -> None:
        expect_local(type)
        self.type = type

    def init(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise left_out(
            "parameter servers, and with them a store's own keys", "give it to a Trainer or a Module"
        )

    push = pull = pushpull = set_optimizer = set_gradient_compression = init


def create(name: str = "local") -> KVStore:
    return KVStore(name)


explain_missing(__name__)
