"""The table that `Block.summary` prints."""

from __future__ import annotations

import math
from contextlib import ExitStack
from typing import Any


def _shapes(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_shapes, value))
    return str(getattr(value, "shape", None))


def table(block: Any, inputs: tuple[Any, ...]) -> str:
    rows = [("Input", _shapes(inputs), 0)]
    sizes: dict[Any, int] = {}

    def note(layer: Any, _: Any, out: Any) -> None:
        own = {param: math.prod(param.shape) for param in layer.params.values()}
        sizes.update(own)
        rows.append((f"{type(layer).__name__}-{len(rows)}", _shapes(out), sum(own.values())))

    with ExitStack() as hooks:
        for layer in dict.fromkeys(layer for _, layer in block.named_modules()):
            if not hasattr(layer, "add"):  # a container's row would repeat its last child's
                hooks.enter_context(layer.register_forward_hook(note))
        block(*inputs)
    total, used = sum(sizes.values()), sum(row[2] for row in rows)
    trained = sum(size for param, size in sizes.items() if param.grad_req != "null")
    head, *body = (
        f"{a:>20}  {b:>42} {c:>15}" for a, b, c in [("Layer (type)", "Output Shape", "Param #"), *rows]
    )
    totals = [
        f"Total params: {total}",
        f"Trainable params: {trained}",
        f"Non-trainable params: {total - trained}",
    ]
    return "\n".join(
        ["-" * 80, head, "=" * 80, *body, "=" * 80, *totals, f"Shared params: {used - total}", "-" * 80]
    )
