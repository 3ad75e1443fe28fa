"""Multi-head attention and the post-norm transformer layer built from it."""

import jax
from einops import rearrange
from flax import nnx
from jaxtyping import Array, Float

from mmc_jax.layers.linear import create_linear, einsum
from mmc_jax.layers.normalization import create_layer_norm

type Tokens = Float[Array, "b n c"]


def apply_dropout(x: Array, rate: float, rngs: nnx.Rngs | None) -> Array:
    """Applies dropout, or returns `x` if `rngs` is None."""
    return nnx.Dropout(rate)(x, deterministic=rngs is None, rngs=rngs)


class Attention(nnx.Module):
    """Multi-head attention. `keys` and `values`, or `queries`, may have batch size 1.

    With `minimal=True` it has no biases and no output projection, and divides the scores by the
    square root of `channels` instead of the head width.
    """

    def __init__(
        self,
        channels: int,
        head_count: int,
        dropout_rate: float = 0.0,
        *,
        minimal: bool = False,
        rngs: nnx.Rngs,
    ) -> None:
        self.head_count = head_count
        self.dropout_rate = dropout_rate
        self.score_scale = (channels if minimal else channels // head_count) ** -0.5
        self.query = create_linear(channels, channels, use_bias=not minimal, rngs=rngs)
        self.key = create_linear(channels, channels, use_bias=not minimal, rngs=rngs)
        self.value = create_linear(channels, channels, use_bias=not minimal, rngs=rngs)
        self.output = None if minimal else create_linear(channels, channels, rngs=rngs)

    def __call__(
        self, queries: Tokens, keys: Tokens, values: Tokens, rngs: nnx.Rngs | None = None
    ) -> Tokens:
        q, k, v = (
            rearrange(x, "b n (h c) -> b n h c", h=self.head_count)
            for x in (self.query(queries), self.key(keys), self.value(values))
        )
        weights = jax.nn.softmax(einsum("bqhc,bkhc->bhqk", q, k * self.score_scale))
        weights = apply_dropout(weights, self.dropout_rate, rngs)
        attended = rearrange(einsum("bhqk,bkhc->bqhc", weights, v), "b n h c -> b n (h c)")
        return attended if self.output is None else self.output(attended)


class TransformerLayer(nnx.Module):
    """Optional self-attention, cross-attention and a feed-forward network, each post-norm."""

    def __init__(
        self,
        channels: int,
        head_count: int,
        hidden_channels: int,
        dropout_rate: float,
        *,
        self_attention: bool,
        rngs: nnx.Rngs,
    ) -> None:
        self.dropout_rate = dropout_rate
        self.self_attention = (
            Attention(channels, head_count, dropout_rate, rngs=rngs) if self_attention else None
        )
        self.self_norm = create_layer_norm(channels, rngs=rngs) if self_attention else None
        self.cross_attention = Attention(channels, head_count, dropout_rate, rngs=rngs)
        self.cross_norm = create_layer_norm(channels, rngs=rngs)
        self.expand = create_linear(channels, hidden_channels, rngs=rngs)
        self.contract = create_linear(hidden_channels, channels, rngs=rngs)
        self.output_norm = create_layer_norm(channels, rngs=rngs)

    def __call__(
        self,
        x: Tokens,
        position_code: Array,
        context: Tokens,
        context_position_code: Array,
        rngs: nnx.Rngs | None = None,
    ) -> Tokens:
        """Updates `x` from `context`. Position codes are added to queries and keys only."""

        def drop(activations: Array) -> Array:
            return apply_dropout(activations, self.dropout_rate, rngs)

        if self.self_attention is not None and self.self_norm is not None:
            coded = x + position_code
            x = self.self_norm(x + drop(self.self_attention(coded, coded, x, rngs)))
        keys = context + context_position_code
        x = self.cross_norm(x + drop(self.cross_attention(x + position_code, keys, context, rngs)))
        return self.output_norm(x + drop(self.contract(drop(jax.nn.relu(self.expand(x))))))


class MinimalAttentionLayer(nnx.Module):
    """Cross-attention alone, with the call signature of `TransformerLayer`."""

    def __init__(self, channels: int, head_count: int, *, rngs: nnx.Rngs) -> None:
        self.cross_attention = Attention(channels, head_count, minimal=True, rngs=rngs)

    def __call__(
        self,
        x: Tokens,
        position_code: Array,
        context: Tokens,
        context_position_code: Array,
        rngs: nnx.Rngs | None = None,
    ) -> Tokens:
        return self.cross_attention(x + position_code, context + context_position_code, context)
