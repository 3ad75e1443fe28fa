"""SAM 2.1's embeddings of points, boxes and masks."""

from enum import IntEnum
from typing import NamedTuple

import jax.numpy as jnp
from einops import rearrange
from flax import nnx
from jaxtyping import Array, Float, Int

from mmc_jax.layers.attention import Tokens
from mmc_jax.layers.linear import create_conv, create_embedding, einsum_float32
from mmc_jax.layers.normalization import create_layer_norm
from mmc_jax.layers.resize import Size
from mmc_jax.layers.transformer import gelu
from mmc_jax.models.sam2.hiera import NORM_EPSILON, Grid
from mmc_jax.models.sam2.image_encoder import CHANNELS


class PointLabel(IntEnum):
    UNUSED = -2  # Fills a fixed-size array, and has no effect on the output.
    NO_POINT = -1  # A learned token that has no position.
    BACKGROUND = 0
    FOREGROUND = 1
    BOX_TOP_LEFT = 2
    BOX_BOTTOM_RIGHT = 3


class Points(NamedTuple):
    coordinates: Float[Array, "b n 2"]  # The x and y of a pixel of the model's input.
    labels: Int[Array, "b n"]  # Values of `PointLabel`.

    def append_no_point(self) -> "Points":
        return Points(
            jnp.pad(self.coordinates, ((0, 0), (0, 1), (0, 0))),
            jnp.pad(self.labels, ((0, 0), (0, 1)), constant_values=PointLabel.NO_POINT),
        )


def create_empty_points(batch_size: int) -> Points:
    return Points(jnp.zeros((batch_size, 1, 2)), jnp.full((batch_size, 1), PointLabel.NO_POINT))


class MaskStage(nnx.Module):
    """Halves a mask's grid and quadruples its channels."""

    def __init__(self, in_channels: int, kernel_size: int, *, rngs: nnx.Rngs) -> None:
        channels = 4 * in_channels
        self.conv = create_conv(
            in_channels, channels, kernel_size, 2, padded=kernel_size > 2, rngs=rngs
        )
        self.norm = create_layer_norm(channels, NORM_EPSILON, rngs=rngs)

    def __call__(self, x: Grid) -> Grid:
        return gelu(self.norm(self.conv(x)))


class PromptEncoder(nnx.Module):
    def __init__(self, *, rngs: nnx.Rngs) -> None:
        self.point_frequencies = create_embedding(2, CHANNELS // 2, rngs=rngs)
        self.grid_frequencies = create_embedding(2, CHANNELS // 2, rngs=rngs)
        self.label_codes = create_embedding(4, CHANNELS, rngs=rngs)
        self.no_point_code = create_embedding(1, CHANNELS, rngs=rngs)
        self.no_mask_code = create_embedding(1, CHANNELS, rngs=rngs)
        self.mask_stages = nnx.List(MaskStage(channels, 2, rngs=rngs) for channels in (1, 4))
        self.mask_projection = create_conv(16, CHANNELS, 1, rngs=rngs)

    def embed_points(self, points: Points, image_size: Size) -> Tokens:
        positions = (points.coordinates + 0.5) / jnp.array(image_size[::-1])
        codes = _create_fourier_code(positions, self.point_frequencies[...])
        codes += self.label_codes[...][jnp.maximum(points.labels, 0)]
        return jnp.where(points.labels[..., None] < 0, self.no_point_code[...], codes)

    def embed_mask(self, mask: Float[Array, "b h w 1"] | None) -> Array:
        """Returns the term that is added to the coarse features. `mask` has stride 4."""
        if mask is None:
            return self.no_mask_code[...]
        for stage in self.mask_stages:
            mask = stage(mask)
        return self.mask_projection(mask)

    def create_grid_code(self, height: int, width: int) -> Float[Array, "n c"]:
        centers = jnp.meshgrid(*((jnp.arange(length) + 0.5) / length for length in (width, height)))
        positions = rearrange(jnp.stack(centers), "xy h w -> (h w) xy")
        return _create_fourier_code(positions, self.grid_frequencies[...])


def _create_fourier_code(positions: Float[Array, "... 2"], frequencies: Array) -> Array:
    """`positions` are fractions of the width and height."""
    angles = 2 * jnp.pi * einsum_float32("...a,af->...f", 2 * positions - 1, frequencies)
    return jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], axis=-1)
