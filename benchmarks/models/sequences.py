"""Language models, which predict the next token at every position."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.models.base import Model, Parameters, affine, jax_linear, jax_norm, norm


def _text(vocabulary: int, count: int, length: int) -> tuple[np.ndarray, np.ndarray]:
    tokens = np.random.default_rng(0).integers(vocabulary, size=(count, length + 1), dtype=np.int64)
    return tokens[:, :-1].copy(), tokens[:, 1:].flatten()


@dataclass(frozen=True)
class GPT(Model):
    """Pre-norm blocks of causal attention and a GELU feed-forward layer."""

    vocabulary: int
    context: int
    width: int
    heads: int
    hidden: int
    depth: int
    batch_size: int
    handwritten: bool = False
    """Whether the norms and the attention are spelled out in elementary ops."""

    @property
    def flops(self) -> int:
        block = 2 * self.width * (2 * self.width + self.hidden + self.context)
        return 6 * self.batch_size * self.context * (self.depth * block + self.width * self.vocabulary)

    def batch(self) -> tuple[np.ndarray, np.ndarray]:
        return _text(self.vocabulary, self.batch_size, self.context)

    def parameters(self) -> Parameters:
        width = self.width
        yield "token_embedding.weight", (self.vocabulary, width), 0, 1
        yield "position_embedding.weight", (self.context, width), 0, 1
        for i in range(self.depth):
            yield from norm(f"blocks.{i}.norm1", width)
            yield from affine(f"blocks.{i}.qkv", 3 * width, width)
            yield from affine(f"blocks.{i}.projection", width, width)
            yield from norm(f"blocks.{i}.norm2", width)
            yield from affine(f"blocks.{i}.feed.0", self.hidden, width)
            yield from affine(f"blocks.{i}.feed.2", width, self.hidden)
        yield from norm("norm", width)
        yield from affine("head", self.vocabulary, width)

    def module(self, torch: Any) -> Any:
        nn, functional, model, width = torch.nn, torch.nn.functional, self, self.width

        class HandwrittenNorm(nn.Module):  # type: ignore[name-defined]
            def __init__(self, width: int) -> None:
                super().__init__()
                self.weight, self.bias = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))

            def forward(self, x: Any) -> Any:
                mean, variance = x.mean(-1, keepdim=True), x.var(-1, keepdim=True, unbiased=False)
                return (x - mean) / torch.sqrt(variance + 1e-5) * self.weight + self.bias

        make_norm = HandwrittenNorm if self.handwritten else nn.LayerNorm

        class Block(nn.Module):  # type: ignore[name-defined]
            def __init__(self) -> None:
                super().__init__()
                self.norm1, self.norm2 = make_norm(width), make_norm(width)
                self.qkv, self.projection = nn.Linear(width, 3 * width), nn.Linear(width, width)
                self.feed = nn.Sequential(
                    nn.Linear(width, model.hidden), nn.GELU(), nn.Linear(model.hidden, width)
                )
                if model.handwritten:
                    self.register_buffer("tril", torch.tril(torch.ones(model.context, model.context)))

            def forward(self, x: Any) -> Any:
                count, length, _ = x.shape
                q, k, v = (
                    part.view(count, length, model.heads, -1).transpose(1, 2)
                    for part in self.qkv(self.norm1(x)).split(width, dim=2)
                )
                if model.handwritten:
                    scores = q @ k.transpose(-2, -1) * k.size(-1) ** -0.5
                    scores = scores.masked_fill(self.tril[:length, :length] == 0, float("-inf"))
                    mixed = functional.softmax(scores, dim=-1) @ v
                else:
                    mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
                x = x + self.projection(mixed.transpose(1, 2).contiguous().view(count, length, width))
                return x + self.feed(self.norm2(x))

        class Net(nn.Module):  # type: ignore[name-defined]
            def __init__(self) -> None:
                super().__init__()
                self.token_embedding = nn.Embedding(model.vocabulary, width)
                self.position_embedding = nn.Embedding(model.context, width)
                self.blocks = nn.Sequential(*(Block() for _ in range(model.depth)))
                self.norm, self.head = make_norm(width), nn.Linear(width, model.vocabulary)

            def forward(self, tokens: Any) -> Any:
                positions = torch.arange(tokens.size(1), device=tokens.device)
                x = self.token_embedding(tokens) + self.position_embedding(positions)
                return self.head(self.norm(self.blocks(x))).view(-1, model.vocabulary)

        return Net()

    def jax_logits(self, jax: Any, weights: dict[str, Any], x: Any) -> Any:
        jnp, (count, length) = jax.numpy, x.shape
        x = weights["token_embedding.weight"][x] + weights["position_embedding.weight"]
        x = x.reshape(count * length, -1)
        for i in range(self.depth):
            at = f"blocks.{i}"
            qkv = jax_linear(weights, f"{at}.qkv", jax_norm(jax, weights, f"{at}.norm1", x, (-1,)))
            q, k, v = qkv.reshape(count, length, 3, self.heads, -1).transpose(2, 0, 3, 1, 4)
            scores = jnp.where(np.tri(length, dtype=bool), q @ k.mT * k.shape[-1] ** -0.5, -np.inf)
            mixed = (jax.nn.softmax(scores) @ v).transpose(0, 2, 1, 3).reshape(x.shape)
            x += jax_linear(weights, f"{at}.projection", mixed)
            hidden = jax_linear(weights, f"{at}.feed.0", jax_norm(jax, weights, f"{at}.norm2", x, (-1,)))
            x += jax_linear(weights, f"{at}.feed.2", jax.nn.gelu(hidden, approximate=False))
        return jax_linear(weights, "head", jax_norm(jax, weights, "norm", x, (-1,)))


@dataclass(frozen=True)
class LSTM(Model):
    vocabulary: int
    length: int
    width: int
    hidden: int
    batch_size: int

    @property
    def flops(self) -> int:
        token = self.hidden * (4 * (self.width + self.hidden) + self.vocabulary)
        return 6 * self.batch_size * self.length * token

    def batch(self) -> tuple[np.ndarray, np.ndarray]:
        return _text(self.vocabulary, self.batch_size, self.length)

    def parameters(self) -> Parameters:
        gates, reach = 4 * self.hidden, self.hidden**-0.5
        yield "embedding.weight", (self.vocabulary, self.width), 0, 1
        for side, width in ("ih", self.width), ("hh", self.hidden):
            yield f"lstm.weight_{side}_l0", (gates, width), 0, reach
            yield f"lstm.bias_{side}_l0", (gates,), 0, reach
        yield from affine("head", self.vocabulary, self.hidden)

    def module(self, torch: Any) -> Any:
        nn, model = torch.nn, self

        class Net(nn.Module):  # type: ignore[name-defined]
            def __init__(self) -> None:
                super().__init__()
                self.embedding = nn.Embedding(model.vocabulary, model.width)
                self.lstm = nn.LSTM(model.width, model.hidden, batch_first=True)
                self.head = nn.Linear(model.hidden, model.vocabulary)

            def forward(self, tokens: Any) -> Any:
                states, _ = self.lstm(self.embedding(tokens))
                return self.head(states).reshape(-1, model.vocabulary)

        return Net()

    def jax_logits(self, jax: Any, weights: dict[str, Any], x: Any) -> Any:
        jnp, sigmoid = jax.numpy, jax.nn.sigmoid

        def advance(state: tuple[Any, Any], given: Any) -> tuple[tuple[Any, Any], Any]:
            hidden, cell = state
            keep, forget, new, show = jnp.split(given + hidden @ weights["lstm.weight_hh_l0"], 4, axis=-1)
            cell = sigmoid(forget) * cell + sigmoid(keep) * jnp.tanh(new)
            hidden = sigmoid(show) * jnp.tanh(cell)
            return (hidden, cell), hidden

        bias = weights["lstm.bias_ih_l0"] + weights["lstm.bias_hh_l0"]
        given = weights["embedding.weight"][x.T] @ weights["lstm.weight_ih_l0"] + bias
        start = jnp.zeros((len(x), self.hidden))
        _, states = jax.lax.scan(advance, (start, start), given)
        return jax_linear(weights, "head", states.transpose(1, 0, 2).reshape(-1, self.hidden))
