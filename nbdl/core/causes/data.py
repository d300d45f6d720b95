"""Errors whose cause is a tensor: its shape, its dtype or its values."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbdl.base.account import Account
from nbdl.core.causes.calls import Call, Operand, trace
from nbdl.core.causes.layers import blame_branch, describe_input, producer_of
from nbdl.ops.spec import FLOAT64, Shape

MOST_TRACED = 3
_CLASSIFYING = ("cross_entropy", "nll_loss")


def _last_op(operand: Operand) -> str:
    what = operand.trail[0][0] if operand.trail else ""
    return what if isinstance(what, str) else str(what.op.name)


def mentioned(account: Account, call: Call) -> None:
    """Say where the operands that the message speaks of come from."""
    if call.constructing.endswith("Loss") and len(call.operands) > 1:
        name = call.constructing
        account.fix = f"{name}(...) makes a loss function, which is then called: {name}()(output, target)"
        return
    if call.module is not None and call.operands and (producer := describe_input(account, call)):
        account.mention(f"{producer.path} made at", producer.made)
        return
    named: dict[str, Operand] = {}
    for operand in call.operands:
        if operand.value.shape and str(operand.value.shape) in account.message and not operand.is_parameter:
            named.setdefault(f"the tensor of shape {operand.value.shape}", operand)
    if len(named) == 2 and "do not broadcast" in account.message:
        blame_branch(account, *named.values())
    for name, operand in list(named.items())[:MOST_TRACED]:
        if (producer := producer_of(operand)) is not None and len(named) > 1:
            account.mention(f"{name} comes from {producer.path}, made at", producer.made)
        else:
            trace(account, operand, name)


def wrong_shape(account: Account, call: Call, shape: Shape) -> None:
    for operand in [each for each in call.operands if each.value.shape == shape][-1:]:
        trace(account, operand, f"the tensor of shape {shape}", is_cause=True)


def wrong_dtype(account: Account, call: Call, dtype: np.dtype, start: int = 0) -> None:
    operand = next((each for each in call.operands[start:] if each.value.dtype == dtype), None)
    if operand is None:
        return
    first, *others = call.operands
    if account.message.startswith(_CLASSIFYING) and operand is first and others and dtype.kind == "i":
        if others[0].value.dtype.kind == "f":
            account.fix = "swap the arguments: the model's output comes first, and then the labels"
            return
        account.fix = "pass the model's scores themselves, and not the classes that they predict"
    trace(account, operand, f"the {dtype} tensor", is_cause=True)
    if dtype == FLOAT64 and _last_op(operand) in ("numpy", "numbers", "dataset"):
        account.sharpen("NumPy and pandas give float64, so add .float() where the tensor is made")


def wrong_values(account: Account, call: Call, position: int) -> None:
    for operand in call.operands[position : position + 1]:
        trace(account, operand, "these values", is_cause=True)


def out_of_range(account: Account, call: Call, number: int, count: int) -> None:
    numbers = [each for each in call.operands if each.value.dtype.kind in "iu"]
    holding = [each for each in numbers if each.array is None or (each.array == number).any()]
    if not holding:
        return
    operand, array = holding[-1], holding[-1].array
    are_labels = account.message.startswith("Target")
    name = "labels" if are_labels else "indices"
    least = None
    if array is not None:
        counted = array[(array != -100) | (array == number)] if are_labels else array
        least, most = int(counted.min()), int(counted.max())
        account.evidence.append(f"these {name} run from {least} to {most}")
        if least == np.iinfo(np.int64).min:
            account.sharpen("that number is what NaN becomes as an integer, so fill the missing values first")
        elif number == least == -1 and not are_labels and account.message.startswith("embedding"):
            account.sharpen(
                "pandas codes a missing or unknown category as -1, so add 1 and keep row 0 for it"
            )
        elif least == 1 and most == count:
            account.sharpen("they seem to count from 1, so subtract 1 where they are made")
        elif are_labels and (least, most, count) == (-1, 1, 2) and not (array == 0).any():
            account.sharpen("turn -1 and 1 into 0 and 1, with (labels + 1) // 2")
        elif are_labels and number in (-1, 255):
            account.sharpen(f"if {number} stands for no label, pass ignore_index={number}")
        if are_labels and array.ndim > 2 and 4 * count < most < 256:
            account.sharpen(
                "if the mask holds grey levels, map each to its class, as mask // 255 does for two"
            )
    scores = next((each for each in call.operands if each.value.dtype.kind == "f"), None)
    producer = producer_of(scores) if are_labels and scores is not None else None
    layer: tuple[str, Any] = ("layer made at", account.layer_made if hasattr(call.module, "weight") else None)
    if producer is not None and producer.size == count:
        account.evidence.append(f"the {count} classes come from {producer.path}: {producer.description}")
        layer = f"{producer.path} made at", producer.made
    elif are_labels:
        layer = "", None
    # Numbers that start at 0 and go just past the end are right, and the layer is too small.
    if least == 0 and number == count:
        account.blame(*layer)
    trace(account, operand, name, is_cause=True)
    account.blame(*layer)
