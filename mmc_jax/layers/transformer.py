"""Transformer layers and their feed-forward network."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import jax
from flax import nnx
from jaxtyping import Array

from mmc_jax.layers.attention import Attention, Tokens
from mmc_jax.layers.dropout import DropoutKeys, apply_dropout
from mmc_jax.layers.linear import create_linear
from mmc_jax.layers.normalization import create_layer_norm


def gelu(x: Array) -> Array:
    """PyTorch's GELU. JAX defaults to an approximation that is off by up to 5e-4."""
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))


class Mlp(nnx.Module):
    """Linear layers between consecutive `channels`, with `activation` after all but the last."""

    def __init__(
        self,
        channels: Sequence[int],
        activation: Callable[[Array], Array] = jax.nn.relu,
        *,
        rngs: nnx.Rngs,
    ) -> None:
        self.activation = activation
        *hidden, last = pairwise(channels)
        self.hidden = nnx.List(create_linear(*pair, rngs=rngs) for pair in hidden)
        self.final = create_linear(*last, rngs=rngs)

    def __call__(self, x: Array) -> Array:
        for layer in self.hidden:
            x = self.activation(layer(x))
        return self.final(x)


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
        dropout: DropoutKeys | None = None,
    ) -> Tokens:
        """Updates `x` from `context`. Position codes are added to queries and keys only."""

        def drop(activations: Array) -> Array:
            return apply_dropout(activations, self.dropout_rate, dropout)

        if self.self_attention is not None and self.self_norm is not None:
            coded = x + position_code
            x = self.self_norm(x + drop(self.self_attention(coded, coded, x, dropout)))
        keys = context + context_position_code
        x = self.cross_norm(
            x + drop(self.cross_attention(x + position_code, keys, context, dropout))
        )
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
        dropout: DropoutKeys | None = None,
    ) -> Tokens:
        return self.cross_attention(x + position_code, context + context_position_code, context)
