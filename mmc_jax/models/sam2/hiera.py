"""Hiera, the hierarchical windowed transformer in SAM 2.1's image encoder."""

from itertools import accumulate, pairwise
from typing import NamedTuple

import jax.numpy as jnp
from einops import rearrange, reduce
from flax import nnx
from jaxtyping import Array, Float

from mmc_jax.layers.attention import attend
from mmc_jax.layers.compilation import call_traced_once
from mmc_jax.layers.linear import create_conv, create_embedding, create_linear, einsum
from mmc_jax.layers.normalization import create_layer_norm
from mmc_jax.layers.resize import resize_bicubic
from mmc_jax.layers.transformer import Mlp, gelu

type Grid = Float[Array, "b h w c"]

NORM_EPSILON = 1e-6


class HieraSize(NamedTuple):
    channels: int  # Of the first stage. Channels and heads double at each later one.
    head_count: int
    depths: tuple[int, ...]
    global_blocks: tuple[int, ...]
    window_sizes: tuple[int, ...] = (8, 4, 14, 7)
    position_grid_length: int = 7


HIERA_SIZES = {
    "tiny": HieraSize(96, 1, (1, 2, 7, 2), (5, 7, 9)),
    "small": HieraSize(96, 1, (1, 2, 11, 2), (7, 10, 13)),
    "base-plus": HieraSize(112, 2, (2, 3, 16, 3), (12, 16, 20), position_grid_length=14),
    "large": HieraSize(144, 2, (2, 6, 36, 4), (23, 33, 43), window_sizes=(8, 4, 16, 8)),
}


def _halve_grid(x: Grid) -> Grid:
    return reduce(x, "b (h 2) (w 2) c -> b h w c", "max")


class HieraBlock(nnx.Module):
    """Attention within windows, or over the whole grid if `window_size` is None.

    A block that changes the channel count also halves the grid, by pooling its queries.
    """

    def __init__(
        self,
        in_channels: int,
        channels: int,
        head_count: int,
        window_size: int | None,
        *,
        rngs: nnx.Rngs,
    ) -> None:
        self.head_count = head_count
        self.window_size = window_size
        self.norms = nnx.List(
            create_layer_norm(width, NORM_EPSILON, rngs=rngs) for width in (in_channels, channels)
        )
        self.qkv = create_linear(in_channels, 3 * channels, rngs=rngs)
        self.output = create_linear(channels, channels, rngs=rngs)
        self.shortcut = (
            None if in_channels == channels else create_linear(in_channels, channels, rngs=rngs)
        )
        self.mlp = Mlp((channels, 4 * channels, channels), gelu, rngs=rngs)

    def __call__(self, x: Grid) -> Grid:
        normalized = self.norms[0](x)
        if self.shortcut is not None:
            x = _halve_grid(self.shortcut(normalized))
        x += self.output(self._attend_in_windows(normalized)[:, : x.shape[1], : x.shape[2]])
        return x + self.mlp(self.norms[1](x))

    def _attend_in_windows(self, x: Grid) -> Grid:
        """Returns the grid padded to whole windows."""
        height, width = x.shape[1:3]
        window_height, window_width = self.window_size or height, self.window_size or width
        padding = ((0, 0), (0, -height % window_height), (0, -width % window_width), (0, 0))
        # Padding cells are zeros that take part in attention. Their projection is the bias, so
        # only the real cells need the product.
        assert self.qkv.bias is not None
        projected = einsum("bhwc,cd->bhwd", x, self.qkv.kernel[...])
        projected = jnp.pad(projected, padding) + self.qkv.bias[...]
        queries, keys, values = jnp.split(projected, 3, axis=-1)
        counts = {"y": keys.shape[1] // window_height, "x": keys.shape[2] // window_width}
        if self.shortcut is not None:
            queries = _halve_grid(queries)

        grid, windows = "b (y h) (x w) c", "(b y x) (h w) c"
        q, k, v = (rearrange(z, f"{grid} -> {windows}", **counts) for z in (queries, keys, values))
        attended = attend(q, k, v, self.head_count)
        return rearrange(
            attended, f"{windows} -> {grid}", h=queries.shape[1] // counts["y"], **counts
        )


class Hiera(nnx.Module):
    def __init__(self, size: HieraSize, *, rngs: nnx.Rngs) -> None:
        self.stage_ends = tuple(accumulate(size.depths))
        self.patch_embedding = create_conv(3, size.channels, 7, 4, rngs=rngs)
        self.global_position_code, self.window_position_code = (
            create_embedding(1, size.channels, length, length, rngs=rngs)
            for length in (size.position_grid_length, size.window_sizes[0])
        )
        stages = [stage for stage, depth in enumerate(size.depths) for _ in range(depth)]
        # A stage's first block reads the previous stage's grid, with that stage's windows.
        self.blocks = nnx.List(
            HieraBlock(
                size.channels << input_stage,
                size.channels << stage,
                size.head_count << stage,
                None if index in size.global_blocks else size.window_sizes[input_stage],
                rngs=rngs,
            )
            for index, (input_stage, stage) in enumerate(pairwise([0, *stages]))
        )

    def __call__(self, images: Float[Array, "b h w 3"]) -> list[Grid]:
        """Returns the embedded patches and each block's output, so `stage_ends` index it."""
        x = self.patch_embedding(images)
        height, width = x.shape[1:3]
        global_code, window_code = (
            rearrange(code[...], "1 c h w -> h w c")
            for code in (self.global_position_code, self.window_position_code)
        )
        repeats = height // len(window_code), width // len(window_code), 1
        layers = [x + resize_bicubic(global_code, (height, width)) + jnp.tile(window_code, repeats)]
        for block in self.blocks:
            layers.append(call_traced_once(block, layers[-1]))
        return layers
