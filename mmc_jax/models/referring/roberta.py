"""The RoBERTa text encoder."""

from typing import NamedTuple

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from mmc_jax.layers.attention import Attention
from mmc_jax.layers.compilation import call_block
from mmc_jax.layers.dropout import DropoutKeys, apply_dropout
from mmc_jax.layers.linear import create_embedding
from mmc_jax.layers.normalization import create_layer_norm
from mmc_jax.layers.transformer import Mlp, gelu
from mmc_jax.models.referring.blocks import Residual

PADDING_ID = 1
MAX_TOKEN_COUNT = 512


class TextEncoderSize(NamedTuple):
    channels: int
    head_count: int
    depth: int


TEXT_ENCODER_SIZES = {
    "roberta_base": TextEncoderSize(768, 12, 12),
    "roberta_tiny": TextEncoderSize(32, 2, 1),  # For generated videos, without pretrained weights.
}


class RobertaLayer(nnx.Module):
    def __init__(self, channels: int, head_count: int, rate: float, *, rngs: nnx.Rngs) -> None:
        self.attention = Attention(channels, head_count, rate, rngs=rngs)
        self.mlp = Mlp((channels, 4 * channels, channels), gelu, rngs=rngs)
        self.residuals = nnx.List(Residual(channels, rate, rngs=rngs) for _ in range(2))

    def __call__(self, x: Array, is_valid: Array, dropout: DropoutKeys | None) -> Array:
        x = self.residuals[0](x, self.attention(x, x, x, dropout, is_valid), dropout)
        return self.residuals[1](x, self.mlp(x), dropout)


class Roberta(nnx.Module):
    def __init__(self, size: str, vocabulary_size: int, rate: float, *, rngs: nnx.Rngs) -> None:
        self.channels, head_count, depth = TEXT_ENCODER_SIZES[size]
        self.rate = rate
        self.word_embeddings, self.position_embeddings, self.token_type_embeddings = (
            create_embedding(count, self.channels, rngs=rngs)
            for count in (vocabulary_size, MAX_TOKEN_COUNT + PADDING_ID + 1, 1)
        )
        self.embedding_norm = create_layer_norm(self.channels, rngs=rngs)
        self.layers = nnx.List(
            RobertaLayer(self.channels, head_count, rate, rngs=rngs) for _ in range(depth)
        )

    def __call__(
        self, token_ids: Int[Array, " n"], is_valid: Bool[Array, " n"], dropout: DropoutKeys | None
    ) -> Float[Array, "n c"]:
        positions = PADDING_ID + jnp.cumsum(is_valid) * is_valid
        x = self.word_embeddings[...][token_ids] + self.position_embeddings[...][positions]
        x = self.embedding_norm(x + self.token_type_embeddings[...])
        x = apply_dropout(x[None], self.rate, dropout)
        for layer in self.layers:
            x = call_block(layer, x, is_valid[None], dropout=dropout)
        return x[0]
