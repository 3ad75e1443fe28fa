"""The DINOv2 vision transformer."""

import jax.numpy as jnp
from einops import rearrange
from flax import nnx
from jaxtyping import Array, Float

from mmc_jax.layers.attention import Attention, Tokens
from mmc_jax.layers.compilation import call_traced_once
from mmc_jax.layers.linear import create_conv, create_embedding
from mmc_jax.layers.normalization import create_layer_norm
from mmc_jax.layers.resize import resize_bicubic
from mmc_jax.layers.transformer import Mlp, gelu

PATCH_SIZE = 14
TRAINING_GRID_LENGTH = 37
HEAD_WIDTH = 64
NORM_EPSILON = 1e-6
DINOV2_SIZES = {"small": (384, 12), "base": (768, 12), "large": (1024, 24)}  # Channels and depth.


class Dinov2Block(nnx.Module):
    def __init__(self, channels: int, *, rngs: nnx.Rngs) -> None:
        self.attention_norm = create_layer_norm(channels, NORM_EPSILON, rngs=rngs)
        self.attention = Attention(channels, channels // HEAD_WIDTH, rngs=rngs)
        self.attention_gain = nnx.Param(jnp.ones(channels))
        self.mlp_norm = create_layer_norm(channels, NORM_EPSILON, rngs=rngs)
        self.mlp = Mlp((channels, 4 * channels, channels), gelu, rngs=rngs)
        self.mlp_gain = nnx.Param(jnp.ones(channels))

    def __call__(self, x: Tokens) -> Tokens:
        normalized = self.attention_norm(x)
        x += self.attention_gain[...] * self.attention(normalized, normalized, normalized)
        return x + self.mlp_gain[...] * self.mlp(self.mlp_norm(x))


class Dinov2(nnx.Module):
    """Takes any image size. Pixels beyond the last whole patch are ignored."""

    def __init__(self, size: str, *, rngs: nnx.Rngs) -> None:
        channels, depth = DINOV2_SIZES[size]
        self.patch_embedding = create_conv(
            3, channels, PATCH_SIZE, PATCH_SIZE, padded=False, rngs=rngs
        )
        self.class_token = create_embedding(1, 1, channels, rngs=rngs)
        self.position_code = create_embedding(1, 1 + TRAINING_GRID_LENGTH**2, channels, rngs=rngs)
        self.blocks = nnx.List(Dinov2Block(channels, rngs=rngs) for _ in range(depth))
        self.final_norm = create_layer_norm(channels, NORM_EPSILON, rngs=rngs)

    def __call__(self, images: Float[Array, "b h w 3"]) -> list[Tokens]:
        """Returns the embedded tokens, each block's output, and the last output normalised.

        The class token is first, and the patches follow row by row.
        """
        patches = self.patch_embedding(images)
        grid_code = rearrange(self.position_code[0, 1:], "(h w) c -> h w c", h=TRAINING_GRID_LENGTH)
        patches += resize_bicubic(grid_code, (patches.shape[1], patches.shape[2]))
        class_tokens = jnp.tile(
            self.class_token[...] + self.position_code[0, 0], (len(images), 1, 1)
        )
        layers = [
            jnp.concatenate([class_tokens, rearrange(patches, "b h w c -> b (h w) c")], axis=1)
        ]
        for block in self.blocks:
            layers.append(call_traced_once(block, layers[-1]))
        return [*layers, self.final_norm(layers[-1])]
