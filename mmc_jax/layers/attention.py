"""Multi-head attention."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from einops import rearrange
from flax import nnx
from jaxtyping import Array, Bool, Float

from mmc_jax.layers.computation import is_cpu
from mmc_jax.layers.dropout import DropoutKeys, apply_dropout
from mmc_jax.layers.linear import create_linear, einsum

type Tokens = Float[Array, "b n c"]

# On CPU, a head with more scores than this (4 MB) is computed in chunks that stay in cache.
CPU_CHUNK_SCORES = 1 << 20


def attend(
    queries: Tokens,
    keys: Tokens,
    values: Tokens,
    head_count: int,
    key_mask: Bool[Array, "b n"] | None = None,
    *,
    bias: Float[Array, "b head q k"] | None = None,
    score_scale: float | None = None,
    drop_weights: Callable[[Array], Array] | None = None,
) -> Tokens:
    """Attention between projected tokens. An operand with batch size 1 is broadcast.

    Keys whose `key_mask` is False are ignored, and `bias` is added to the scores.
    `score_scale` defaults to 1 / sqrt(head width).
    """
    q, k, v = (rearrange(x, "b n (h c) -> b h n c", h=head_count) for x in (queries, keys, values))
    k = jnp.swapaxes(k, -1, -2) * (score_scale or k.shape[-1] ** -0.5)
    mask = None if key_mask is None else key_mask[:, None, None]
    chunk_count = -(-q.shape[-2] * k.shape[-1] // CPU_CHUNK_SCORES)
    is_chunked = chunk_count > 1 and drop_weights is None and bias is None and is_cpu()

    def attend_rows(q: Array, k: Array, v: Array, mask: Array | None) -> Array:
        scores = einsum("...qc,...ck->...qk", q, k)
        if is_chunked:  # XLA's fusion of both products with the softmax is slower than its parts.
            scores = jax.lax.optimization_barrier(scores)
        if bias is not None:
            scores += bias
        if mask is not None:
            scores = jnp.where(mask, scores, -jnp.inf)
        weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(axis=-1, keepdims=True)))
        kept = weights if drop_weights is None else drop_weights(weights)
        # Normalising the output is cheaper than normalising the weights.
        return einsum("...qk,...kc->...qc", kept, v) / weights.sum(axis=-1, keepdims=True)

    if is_chunked:
        attended = _map_chunks(attend_rows, chunk_count, q, k, v, mask)
    else:
        attended = attend_rows(q, k, v, mask)
    return rearrange(attended, "b h n c -> b n (h c)")


def _map_chunks(
    attend_rows: Callable[..., Array], chunk_count: int, q: Array, *context: Array | None
) -> Array:
    """Calls `attend_rows` for each sample, head and chunk of queries in turn."""
    query_count = q.shape[-2]
    q = jnp.pad(q, ((0, 0), (0, 0), (0, -query_count % chunk_count), (0, 0)))
    operands = (q, *context)
    batch_shape = jnp.broadcast_shapes(*(x.shape[:2] for x in jax.tree.leaves(operands)))

    def flatten_heads(x: Array) -> Array:
        return jnp.broadcast_to(x, (*batch_shape, *x.shape[2:])).reshape(-1, *x.shape[2:])

    def attend_head(head: tuple[Array, ...]) -> Array:
        chunks = rearrange(head[0], "(m n) c -> m n c", m=chunk_count)
        return jax.lax.map(lambda chunk: attend_rows(chunk, *head[1:]), chunks)

    attended = jax.lax.map(attend_head, jax.tree.map(flatten_heads, operands))
    return rearrange(attended, "(b h) m n c -> b h (m n) c", b=batch_shape[0])[:, :, :query_count]


class Attention(nnx.Module):
    """Projections around `attend`. The heads together are `inner_channels` wide.

    With `minimal=True` it has no biases and no output projection, and divides the scores by the
    square root of `channels` instead of the head width.
    """

    def __init__(
        self,
        channels: int,
        head_count: int,
        dropout_rate: float = 0.0,
        *,
        inner_channels: int | None = None,
        minimal: bool = False,
        rngs: nnx.Rngs,
    ) -> None:
        inner_channels = inner_channels or channels
        self.head_count = head_count
        self.dropout_rate = dropout_rate
        self.score_scale = channels**-0.5 if minimal else None
        self.query = create_linear(channels, inner_channels, use_bias=not minimal, rngs=rngs)
        self.key = create_linear(channels, inner_channels, use_bias=not minimal, rngs=rngs)
        self.value = create_linear(channels, inner_channels, use_bias=not minimal, rngs=rngs)
        self.output = None if minimal else create_linear(inner_channels, channels, rngs=rngs)

    def __call__(
        self,
        queries: Tokens,
        keys: Tokens,
        values: Tokens,
        dropout: DropoutKeys | None = None,
        key_mask: Bool[Array, "b n"] | None = None,
    ) -> Tokens:
        """`dropout` applies to the attention weights."""
        attended = attend(
            self.query(queries),
            self.key(keys),
            self.value(values),
            self.head_count,
            key_mask,
            score_scale=self.score_scale,
            drop_weights=None
            if dropout is None
            else partial(apply_dropout, rate=self.dropout_rate, dropout=dropout),
        )
        return attended if self.output is None else self.output(attended)
