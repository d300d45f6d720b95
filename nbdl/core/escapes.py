"""Locating an exception that NumPy or Python raised inside a kernel or a gradient's formula."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nbdl.base.account import account_of
from nbdl.base.errors import adopt
from nbdl.core.node import Node
from nbdl.ops import Op


def in_kernel(failure: Exception, op: Op, arrays: Sequence[Any]) -> None:
    if account_of(failure) is None:
        shapes = ", ".join(str(getattr(each, "shape", ())) for each in arrays[:4])
        given = f", on shapes {shapes}" if arrays and not op.is_routine else ""
        account = adopt(failure, f"raised in {op.name}{given}")
        if isinstance(failure, MemoryError) and _outgrows(getattr(failure, "shape", ()), arrays):
            account.fix = "if these shapes were not meant to broadcast, make them equal; else work in chunks"
        account.write_to(failure)


def _outgrows(shape: Any, arrays: Sequence[Any]) -> bool:
    return len(arrays) == 2 and len(shape) > 1 and all(each.ndim and each.shape != shape for each in arrays)


def in_formula(failure: Exception, slot: int, form: Any) -> None:
    """A pass on arrays has no nodes. Whoever has them finds the forward line by `slot` or by `form`."""
    account = adopt(failure)
    account.evidence.append(f"raised in the backward of {form.op.name}")
    account.differentiating = slot, id(form)
    account.write_to(failure)


def in_pass(failure: Exception, owners: Sequence[Any]) -> None:
    account = account_of(failure)
    if account is not None and account.differentiating[1]:
        node = owners[account.differentiating[0]]
        if id(node.form) == account.differentiating[1]:
            account.blame("whose forward ran at", node.site)
            account.write_to(failure)


def in_node(failure: Exception, node: Node) -> None:
    """For a pass that runs op by op. In a custom function the line that failed is the likelier cause."""
    is_custom = hasattr(node.form, "is_custom")
    known = account_of(failure)
    if is_custom and known is None:  # the user's own exception, whose traceback already ends on its line
        return
    account = adopt(failure)
    if all(label not in ("applied at", "saved at") for label, _ in account.places) and node.saved is not None:
        account.evidence.append(f"raised in the backward of {node.form.op.name}")
        (account.mention if is_custom else account.blame)("whose forward ran at", node.site)
        account.write_to(failure)
