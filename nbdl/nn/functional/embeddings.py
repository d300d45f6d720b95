"""Looking rows up in a table."""

from __future__ import annotations

from nbdl import core
from nbdl.base.errors import error, warn
from nbdl.core import Tensor
from nbdl.core.choosing import require
from nbdl.core.dispatch import apply
from nbdl.core.promotion import convert
from nbdl.core.tensors import expect_tensor
from nbdl.nn.functional._arguments import expect_one_of
from nbdl.ops import losses, move
from nbdl.ops.spec import INT64

__all__ = ["embedding", "embedding_bag"]


def padding_row(padding_idx: int | None, rows: int) -> int | None:
    """`padding_idx`, counted from the front."""
    if padding_idx is not None and not -rows <= padding_idx < rows:
        raise error(
            AssertionError, f"expected a padding_idx among the table's {rows} rows, got {padding_idx}"
        )
    return None if padding_idx is None else padding_idx % rows


def _row_numbers(name: str, input: Tensor, weight: Tensor) -> Tensor:
    if expect_tensor(name, input)._data.dtype.kind != "i":
        message = f"{name}: expected indices that are integers, got {input.dtype}"
        raise error(RuntimeError, message, "convert them with .long()", clue=("dtype", input._data.dtype))
    if len(shape := expect_tensor(name, weight)._data.shape) != 2:
        raise error(RuntimeError, f"{name}: expected a 2-d weight, got one of shape {shape}")
    return apply(losses.check_rows, (convert(input, INT64),), (shape[0],))


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """`weight[input]`. Row `padding_idx` gets no gradient. `max_norm` shortens the rows used, in place."""
    numbers = _row_numbers("embedding", input, weight)
    if sparse:
        warn(
            "sparse=True: nbdl has no sparse tensors, so the table's gradient is dense, with the same values"
        )
    if max_norm is not None:
        with core.no_grad():
            used = weight[numbers.reshape(-1)]
            norms = used.norm(norm_type, 1, True)
            weight[numbers.reshape(-1)] = core.where(
                norms > max_norm, used * (max_norm / (norms + 1e-7)), used
            )
    rows = apply(move.index, (weight, numbers))
    if scale_grad_by_freq:
        flat = numbers.reshape(-1)
        uses = weight.new_zeros(len(weight)).scatter_add(0, flat, weight.new_ones(len(flat)))
        rows = rows.detach() + (rows - rows.detach()) / apply(move.index, (uses, numbers)).unsqueeze(-1)
    if padding_idx is not None:
        padded = numbers == padding_row(padding_idx, len(weight))
        rows = core.where(padded.unsqueeze(-1), rows.detach(), rows) if rows._tracked else rows
    return rows


def _bags(input: Tensor, offsets: Tensor | None, ends_given: bool) -> tuple[Tensor, int]:
    """The bag of each index, and how many bags there are. An index after the last bag gets that count."""
    name = "embedding_bag"
    if input.ndim == 2 and offsets is None:
        return core.arange(len(input), device=input.device).unsqueeze(1).expand(input.shape).reshape(-1), len(
            input
        )
    if input.ndim != 1 or offsets is None or offsets.ndim != 1:
        got = "none" if offsets is None else f"some of shape {offsets._data.shape}"
        raise error(
            ValueError,
            f"{name}: expected a 2-d input and no offsets, or a 1-d input and 1-d offsets, "
            f"got an input of shape {input._data.shape} and {got}",
        )
    if offsets._data.dtype.kind != "i" or len(offsets) < ends_given:
        raise error(RuntimeError, f"{name}: expected offsets that are integers, got {offsets.dtype}")
    if not len(offsets):
        return core.zeros_like(input).long(), 0
    fits = core.cat([offsets[:1] == 0, offsets[1:] >= offsets[:-1]]) & (offsets <= len(input))
    wanted = f"{name}: expected offsets that start at 0 and rise to at most {len(input)}, got {{}}"
    starts = require(offsets.long(), fits, RuntimeError, wanted)
    opened = starts.new_zeros(len(input) + 1).scatter_add(0, starts, core.ones_like(starts))
    return opened[:-1].cumsum(0) - 1, len(offsets) - ends_given


def _largest_in_bags(rows: Tensor, bags: Tensor, count: int) -> Tensor:
    """Sorting each column by value and then by bag puts a bag's largest at its start."""
    by_value = rows.detach().argsort(0, True)
    order = by_value.gather(0, bags[by_value].argsort(0))
    sizes = bags.new_zeros(count + 1).scatter_add(0, bags, core.ones_like(bags))[:count]
    firsts = order[(sizes.cumsum(0) - sizes).clamp(max=len(rows) - 1)]
    return rows.gather(0, firsts).masked_fill((sizes == 0).unsqueeze(1), 0)


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The sum, mean or maximum of the rows in each bag: a row of a 2-d input, or a run from an offset."""
    name = "embedding_bag"
    expect_one_of(name, "mode", mode, ("sum", "mean", "max"), ValueError)
    if mode == "max" and (scale_grad_by_freq or sparse):
        raise error(ValueError, f"{name}: mode 'max' takes neither scale_grad_by_freq nor sparse")
    bags, count = _bags(expect_tensor(name, input), offsets, include_last_offset)
    flat = input.reshape(-1)
    rows = embedding(flat, weight, None, max_norm, norm_type, scale_grad_by_freq, sparse)
    if per_sample_weights is not None:
        if per_sample_weights.shape != input.shape:
            shapes = f"{input._data.shape}, got {per_sample_weights._data.shape}"
            raise error(ValueError, f"{name}: expected per_sample_weights of the input's shape {shapes}")
        if mode != "sum":
            raise error(NotImplementedError, f"{name}: per_sample_weights need mode 'sum', got {mode!r}")
        rows = rows * per_sample_weights.reshape(-1, 1)
    if padding_idx is not None:
        bags = bags.masked_fill(flat == padding_row(padding_idx, len(weight)), count)
    if mode == "max" and len(rows):
        return _largest_in_bags(rows, bags, count)
    totals = apply(move.index_put, (rows.new_zeros(count + 1, rows.size(1)), rows, bags), (True,))[:count]
    if mode == "sum":
        return totals
    sizes = rows.new_zeros(count + 1).scatter_add(0, bags, rows.new_ones(len(bags)))
    return totals / sizes[:count].clamp(min=1).unsqueeze(1)
