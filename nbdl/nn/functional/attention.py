"""Scaled dot-product attention, alone and with the projections of several heads."""

from __future__ import annotations

import math
from typing import Any

from nbdl import core
from nbdl.base.errors import error
from nbdl.core import Tensor, casting
from nbdl.core.dispatch import apply, scalar
from nbdl.core.tensors import expect_tensor
from nbdl.core.values import Layout
from nbdl.nn.functional._arguments import expect_floats, layout, layout_if_any, remembered
from nbdl.nn.functional.dropouts import dropout
from nbdl.nn.functional.layers import linear
from nbdl.nn.functional.padding import pad
from nbdl.ops import attention as ops
from nbdl.ops.spec import Shape, broadcast

__all__ = ["multi_head_attention_forward", "scaled_dot_product_attention"]

Maybe = Tensor | None
_NAME = "scaled_dot_product_attention"


def additive(role: str, mask: Maybe, dtype: core.dtype, allows: bool = False) -> Maybe:
    """A mask to add to the scores. In a bool one, True forbids a key, unless True `allows` it."""
    if mask is None:
        return None
    if expect_tensor(role, mask).is_floating_point():
        return mask.to(dtype)
    if mask.dtype is not core.bool:
        raise error(
            RuntimeError if allows else AssertionError,
            f"expected a bool or floating-point {role}, got {mask.dtype}",
            "convert it with .bool()",
        )
    never, kind = -math.inf, dtype._numpy
    return core.where(mask, scalar(0 if allows else never, kind), scalar(never if allows else 0, kind))


@remembered
def _leading(q: Layout, k: Layout, v: Layout, mask: Layout | None) -> Shape | None:
    """The dimensions before the last two that the operands broadcast to, or None if they all have them."""
    shapes = f"query {q.shape}, key {k.shape} and value {v.shape}"
    if min(len(q.shape), len(k.shape), len(v.shape)) < 2 or k.shape[-2:] != (v.shape[-2], q.shape[-1]):
        wanted = "(..., queries, size), (..., keys, size) and (..., keys, any)"
        fix = "give the query and the key one last size, and the key and the value one length"
        raise error(RuntimeError, f"{_NAME}: expected shapes {wanted}, got {shapes}", fix)
    expect_floats(_NAME, q, k, v)
    leading = broadcast(f"{_NAME} of {shapes}", q.shape[:-2], k.shape[:-2], v.shape[:-2])
    scores = (*leading, q.shape[-2], k.shape[-2])
    if mask is not None and (
        len(mask.shape) > len(scores)
        or any(got not in (1, size) for got, size in zip(mask.shape[::-1], scores[::-1], strict=False))
    ):
        raise error(
            RuntimeError,
            f"{_NAME}: a mask of shape {mask.shape} does not broadcast to the scores' {scores}",
            "give it a dimension of 1 wherever it is shared, as in mask[:, None, None, :]",
        )
    return None if q.shape[:-2] == k.shape[:-2] == v.shape[:-2] else leading


def _scores(query: Tensor, key: Tensor, scale: float, mask: Maybe, causal: bool) -> Tensor:
    scores = (query * scale) @ key.mT
    if causal:
        rows, columns = (core.arange(size, device=scores.device) for size in scores.shape[-2:])
        scores = scores.masked_fill(columns > rows.unsqueeze(1), -math.inf)
    return scores if mask is None else scores + mask


def _shared_by_heads(tensor: Tensor, heads: int) -> Tensor:
    *leading, own, keys, size = tensor.shape
    if not own or heads % own:
        raise error(
            RuntimeError, f"{_NAME}: {heads} query heads cannot share {own} key or value heads evenly"
        )
    copies = tensor.unsqueeze(-3).expand(*leading, own, heads // own, keys, size)
    return copies.reshape(*leading, heads, keys, size)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Maybe = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`softmax(query @ key.mT * scale + mask) @ value`. In a bool mask, True marks the keys to attend to.

    A query that may attend to nothing gives zeros.
    """
    if casting.regions:
        query, key, value, attn_mask = casting.lowered(query, key, value, attn_mask)
    if enable_gqa:
        key, value = (_shared_by_heads(each, query.size(-3)) for each in (key, value))
    leading = _leading(
        layout(_NAME, query), layout(_NAME, key), layout(_NAME, value), layout_if_any(_NAME, attn_mask)
    )
    if leading is not None:
        query, key, value = (each.expand(*leading, -1, -1) for each in (query, key, value))
    mask = None if attn_mask is None else additive("attn_mask", attn_mask, query.dtype, allows=True)
    scale = 1 / math.sqrt(query._data.shape[-1] or 1) if scale is None else float(scale)
    if not dropout_p:
        inputs = (query, key, value, scalar(scale, query._data.dtype))
        return apply(ops.attention, inputs if mask is None else (*inputs, mask), (bool(is_causal),))
    scores = _scores(query, key, scale, mask, is_causal)
    if mask is None:
        return dropout(scores.softmax(-1), dropout_p) @ value
    blind = (scores == -math.inf).all(-1, True)
    return (dropout(scores.masked_fill(blind, 0).softmax(-1), dropout_p) @ value).masked_fill(blind, 0)


# ---- several heads


@remembered
def _check_sequences(q: Layout, k: Layout, v: Layout, width: int, heads: int, batch_first: bool) -> None:
    order = "(batch, length, features)" if batch_first else "(length, batch, features)"
    got = f"query {q.shape}, key {k.shape} and value {v.shape}"
    if not len(q.shape) == len(k.shape) == len(v.shape) in (2, 3):
        raise error(AssertionError, f"attention: expected each input as {order}, or without batch, got {got}")
    if q.shape[-1] != width or width % heads:
        raise error(
            AssertionError,
            f"attention: expected a query of {width} features in {heads} heads, got {got}",
            f"make the layer with an embed_dim or d_model of {q.shape[-1]}, or give it {width} features",
            clue=("size", width, q.shape[-1]),
        )
    if k.shape[:-1] != v.shape[:-1]:
        raise error(
            AssertionError,
            f"attention: expected one value for each key, got {got}",
            "take the key and the value from one sequence",
        )
    if len(q.shape) == 3 and q.shape[not batch_first] != k.shape[not batch_first]:
        fix = "" if batch_first else "if the batch comes first, make the layer with batch_first=True"
        raise error(
            RuntimeError, f"attention: expected inputs of {order} with one batch size, got {got}", fix
        )


def _projected(query: Tensor, key: Tensor, value: Tensor, weights: Any, bias: Maybe) -> Any:
    if isinstance(weights, Tensor):
        if query is key is value:
            return linear(query, weights, bias).chunk(3, -1)
        weights = weights.chunk(3)
    return map(linear, (query, key, value), weights, (None,) * 3 if bias is None else bias.chunk(3))


def _merged(mask: Maybe, padding: Maybe, scores: Shape, batched: bool) -> Maybe:
    """One mask that broadcasts to the scores, (batch, heads, queries, keys)."""
    batch, heads, queries, keys = scores
    if mask is not None:
        if (got := mask._data.shape) not in (wanted := ((queries, keys), (batch * heads, queries, keys))):
            raise error(
                RuntimeError if len(got) in (2, 3) else AssertionError,
                f"attention: expected an attn_mask of shape {wanted[0]} or {wanted[1]}, got {got}",
                "check batch_first" if got == (batch, batch) else "",
            )
        mask = mask if len(got) == 2 else mask.reshape(scores)
    if padding is None:
        return mask
    if (got := padding._data.shape) != (shape := (batch, keys) if batched else (keys,)):
        raise error(
            AssertionError,
            f"attention: expected a key_padding_mask of shape {shape}, got {got}",
            "check batch_first; the mask itself always has the batch first" if got == shape[::-1] else "",
        )
    padding = padding.reshape(batch, 1, 1, keys)
    return padding if mask is None else mask + padding


def attend(
    sequences: tuple[Tensor, Tensor, Tensor],
    inward: tuple[Any, Maybe],
    outward: tuple[Tensor, Maybe],
    *,
    width: int,
    heads: int,
    batch_first: bool,
    extra: tuple[Maybe, Maybe],
    static: tuple[Maybe, Maybe] = (None, None),
    zero: bool,
    chance: float,
    mask: Maybe,
    padding: Maybe,
    causal: bool,
    weigh: bool,
    average: bool,
) -> tuple[Tensor, Maybe]:
    """Multi-head attention in either order of dimensions. `inward` has one weight for all, or three."""
    query, key, value = sequences
    name = "attention"
    _check_sequences(layout(name, query), layout(name, key), layout(name, value), width, heads, batch_first)
    if causal and mask is None:
        raise error(
            RuntimeError,
            "attention: is_causal=True only says that attn_mask is causal, and there is no attn_mask",
            "pass nn.Transformer.generate_square_subsequent_mask(length) too",
        )
    batched, size = len(query._data.shape) == 3, width // heads
    order = (0, 2, 1, 3) if batch_first or not batched else (1, 2, 0, 3)
    q, k, v = (
        each.reshape(*(() if batched else (1,)), *each._data.shape[:-1], heads, size).permute(order)
        for each in _projected(query, key, value, *inward)
    )
    batch = len(q)
    k, v = (
        own if given is None else given.reshape(batch, heads, -1, size)
        for own, given in zip((k, v), static, strict=True)
    )
    keys = k.size(2)
    # The hint replaces the mask only where it is all that the mask says.
    causal = causal and padding is None and not weigh and not zero and extra[0] is None
    mask = None if causal else additive("attn_mask", mask, q.dtype)
    mask = _merged(
        mask, additive("key_padding_mask", padding, q.dtype), (batch, heads, q.size(2), keys), batched
    )
    if extra[0] is not None and extra[1] is not None:
        last_k, last_v = (
            each.reshape(1, heads, 1, size).expand(batch, -1, -1, -1) for each in extra if each is not None
        )
        k, v = core.cat([k, last_k], 2), core.cat([v, last_v], 2)
    if zero:
        k, v = pad(k, (0, 0, 0, 1)), pad(v, (0, 0, 0, 1))
    if mask is not None and k.size(2) > keys:
        mask = pad(mask, (0, k.size(2) - keys))

    weights = None
    if weigh:
        weights = dropout(_scores(q, k, 1 / math.sqrt(size), mask, False).softmax(-1), chance)
        mixed, weights = weights @ v, weights.mean(1) if average else weights
        weights = weights if batched else weights.squeeze(0)
    else:
        mixed = scaled_dot_product_attention(q, k, v, mask, chance, causal)
    mixed = mixed.permute((2, 0, 1, 3) if order[0] else order).reshape(query._data.shape)
    return linear(mixed, *outward), weights


def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Maybe,
    in_proj_bias: Maybe,
    bias_k: Maybe,
    bias_v: Maybe,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Maybe,
    training: bool = True,
    key_padding_mask: Maybe = None,
    need_weights: bool = True,
    attn_mask: Maybe = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Maybe = None,
    k_proj_weight: Maybe = None,
    v_proj_weight: Maybe = None,
    static_k: Maybe = None,
    static_v: Maybe = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Maybe]:
    """What `nn.MultiheadAttention` computes, for inputs of (length, batch, features)."""
    separate = q_proj_weight, k_proj_weight, v_proj_weight
    if any(each is None for each in (separate if use_separate_proj_weight else (in_proj_weight,))):
        message = "attention: expected in_proj_weight, or use_separate_proj_weight and the three weights"
        raise error(AssertionError, message)
    if (bias_k is None) != (bias_v is None) or (bias_k is not None and not static_k is static_v is None):
        raise error(
            AssertionError, "attention: bias_k and bias_v go together, and not with static_k or static_v"
        )
    return attend(
        (query, key, value),
        (separate if use_separate_proj_weight else in_proj_weight, in_proj_bias),
        (out_proj_weight, out_proj_bias),
        width=embed_dim_to_check,
        heads=num_heads,
        batch_first=False,
        extra=(bias_k, bias_v),
        static=(static_k, static_v),
        zero=add_zero_attn,
        chance=dropout_p if training else 0.0,
        mask=attn_mask,
        padding=key_padding_mask,
        causal=is_causal,
        weigh=need_weights,
        average=average_attn_weights,
    )
