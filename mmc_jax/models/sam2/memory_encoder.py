"""SAM 2.1's memory encoder, which fuses a frame's features with an object's mask."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from mmc_jax.layers.linear import apply_depthwise_conv, create_conv, create_embedding
from mmc_jax.layers.normalization import create_layer_norm
from mmc_jax.layers.transformer import Mlp, gelu
from mmc_jax.models.sam2.hiera import NORM_EPSILON, Grid
from mmc_jax.models.sam2.image_encoder import CHANNELS
from mmc_jax.models.sam2.memory import MEMORY_CHANNELS
from mmc_jax.models.sam2.prompt_encoder import MaskStage


def convert_to_logits(probabilities: Array) -> Array:
    """SAM 2.1's linear mapping of [0, 1] to [-10, 10]."""
    return 20 * probabilities.astype(jnp.float32) - 10


class ConvNextBlock(nnx.Module):
    def __init__(self, *, rngs: nnx.Rngs) -> None:
        self.depthwise_conv = create_conv(CHANNELS, CHANNELS, 7, group_count=CHANNELS, rngs=rngs)
        self.norm = create_layer_norm(CHANNELS, NORM_EPSILON, rngs=rngs)
        self.mlp = Mlp((CHANNELS, 4 * CHANNELS, CHANNELS), gelu, rngs=rngs)
        self.gain = nnx.Param(jnp.ones(CHANNELS))

    def __call__(self, x: Grid) -> Grid:
        return x + self.gain[...] * self.mlp(
            self.norm(apply_depthwise_conv(self.depthwise_conv, x))
        )


class MemoryEncoder(nnx.Module):
    def __init__(self, *, rngs: nnx.Rngs) -> None:
        self.mask_stages = nnx.List(MaskStage(width, 3, rngs=rngs) for width in (1, 4, 16, 64))
        self.mask_projection = create_conv(CHANNELS, CHANNELS, 1, rngs=rngs)
        self.feature_projection = create_conv(CHANNELS, CHANNELS, 1, rngs=rngs)
        self.blocks = nnx.List(ConvNextBlock(rngs=rngs) for _ in range(2))
        self.projection = create_conv(CHANNELS, MEMORY_CHANNELS, 1, rngs=rngs)
        self.absence_code = create_embedding(1, MEMORY_CHANNELS, rngs=rngs)

    def __call__(
        self, coarse: Grid, probabilities: Float[Array, "b h w"], is_present: Bool[Array, " b"]
    ) -> Grid:
        """`probabilities` has the size of the model's input."""
        x = convert_to_logits(probabilities)[..., None]
        for stage in self.mask_stages:
            x = stage(x)
        x = self.mask_projection(x) + self.feature_projection(coarse)
        for block in self.blocks:
            x = block(x)
        return self.projection(x) + ~is_present[:, None, None, None] * self.absence_code[...]
