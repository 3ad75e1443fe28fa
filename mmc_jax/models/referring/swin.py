"""Swin and Video Swin. Swin is the case whose windows are one frame long."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from einops import rearrange
from flax import nnx
from jaxtyping import Array, Float

from mmc_jax.layers.attention import attend
from mmc_jax.layers.chunking import map_row_chunks
from mmc_jax.layers.compilation import call_block
from mmc_jax.layers.dropout import DropoutKeys
from mmc_jax.layers.linear import create_embedding, create_linear, einsum
from mmc_jax.layers.normalization import create_layer_norm
from mmc_jax.layers.transformer import Mlp, gelu
from mmc_jax.models.referring.blocks import apply_in_chunks

type Clip = Float[Array, "t h w c"]
type Window = tuple[int, ...]  # Time, height and width.

PATCH_SIZE = 4
OTHER_REGION_LOGIT = -100.0


class SwinSize(NamedTuple):
    channels: int  # Of the first stage. Channels and heads double at each later one.
    head_count: int
    depths: tuple[int, ...]
    drop_path_rate: float
    window: Window = (1, 7, 7)


SWIN_SIZES = {
    "swin_t": SwinSize(96, 3, (2, 2, 6, 2), 0.2),
    "swin_s": SwinSize(96, 3, (2, 2, 18, 2), 0.2),
    "swin_b": SwinSize(128, 4, (2, 2, 18, 2), 0.3),
    "swin_l": SwinSize(192, 6, (2, 2, 18, 2), 0.3),
    "video_swin_t": SwinSize(96, 3, (2, 2, 6, 2), 0.2, (8, 7, 7)),
    "video_swin_s": SwinSize(96, 3, (2, 2, 18, 2), 0.2, (8, 7, 7)),
    "video_swin_b": SwinSize(128, 4, (2, 2, 18, 2), 0.2, (8, 7, 7)),
    # For generated videos, without pretrained weights.
    "video_swin_tiny": SwinSize(16, 1, (1, 1, 1, 1), 0.0, (8, 2, 2)),
}


def _list_bias_indices(window: Window, token_count: int) -> np.ndarray:
    """A reduced window uses a corner of the full window's matrix, as the trained weights expect."""
    cells = np.indices(window).reshape(3, -1)[:, :token_count]
    differences = cells[:, :, None] - cells[:, None] + np.array(window)[:, None, None] - 1
    return np.ravel_multi_index(tuple(differences), [2 * n - 1 for n in window]).astype(np.int32)


def _partition[T](x: T, window: Window) -> T:
    t, h, w = window
    return rearrange(x, "(a t) (b h) (d w) ... -> (a b d) (t h w) ...", t=t, h=h, w=w)


def _label_regions(shape: Window, window: Window, shifts: Window) -> np.ndarray:
    """Cells that a roll has made neighbours get different labels."""
    labels = [
        np.searchsorted([length - size, length - shift], np.arange(length), "right") * (shift > 0)
        for length, size, shift in zip(shape, window, shifts, strict=True)
    ]
    return np.ravel_multi_index(np.ix_(*labels), (3, 3, 3)).astype(np.int8)


class SwinBlock(nnx.Module):
    def __init__(
        self, channels: int, head_count: int, window: Window, is_shifted: bool, *, rngs: nnx.Rngs
    ) -> None:
        self.head_count, self.window, self.is_shifted = head_count, window, is_shifted
        self.norm1, self.norm2 = (create_layer_norm(channels, rngs=rngs) for _ in range(2))
        self.qkv = create_linear(channels, 3 * channels, rngs=rngs)
        self.proj = create_linear(channels, channels, rngs=rngs)
        offset_count = math.prod(2 * length - 1 for length in window)
        self.relative_position_bias_table = create_embedding(offset_count, head_count, rngs=rngs)
        self.mlp = Mlp((channels, 4 * channels, channels), gelu, rngs=rngs)

    def __call__(self, x: Clip, path_scales: Float[Array, "2 ..."] | None) -> Clip:
        """`path_scales` are the drop-path factors of the two branches."""
        scales = (1, 1) if path_scales is None else path_scales
        x += scales[0] * self.proj(self._attend_in_windows(self.norm1(x)))
        return x + scales[1] * apply_in_chunks(self.mlp, self.norm2(x))

    def _attend_in_windows(self, x: Clip) -> Clip:
        shape, window = x.shape[:3], self.window
        shifts = tuple(length // 2 * self.is_shifted for length in window)
        if window[0] > 1:  # Only Video Swin adapts to an axis that is no longer than its window.
            shifts = tuple(s * (n > w) for s, n, w in zip(shifts, shape, window, strict=True))
            window = tuple(map(min, shape, window))
        padding = [(0, -length % size) for length, size in zip(shape, window, strict=True)]
        padded = jnp.roll(jnp.pad(x, [*padding, (0, 0)]), [-n for n in shifts], (0, 1, 2))
        token_count = math.prod(window)
        indices = _list_bias_indices(self.window, token_count)
        bias = self.relative_position_bias_table[...].T.at[:, indices].get(mode="promise_in_bounds")

        def attend_windows(tokens: Array, regions: Array) -> Array:
            total_bias = bias[None]
            if any(shifts):
                is_other = regions[:, None, :, None] != regions[:, None, None]
                total_bias += jnp.where(is_other, OTHER_REGION_LOGIT, 0)
            q, k, v = jnp.split(self.qkv(tokens), 3, axis=-1)
            return attend(q, k, v, self.head_count, bias=total_bias)

        regions = jnp.asarray(_partition(_label_regions(padded.shape[:3], window, shifts), window))
        row_elements = token_count * (self.head_count * token_count + 6 * x.shape[-1])
        attended = map_row_chunks(attend_windows, row_elements, _partition(padded, window), regions)
        counts = (length // size for length, size in zip(padded.shape, window, strict=False))
        attended = attended.reshape(*counts, *window, -1)
        merged = rearrange(attended, "a b d t h w c -> (a t) (b h) (d w) c")
        return jnp.roll(merged, shifts, (0, 1, 2))[: shape[0], : shape[1], : shape[2]]


class PatchMerging(nnx.Module):
    def __init__(self, channels: int, *, rngs: nnx.Rngs) -> None:
        self.norm = create_layer_norm(4 * channels, rngs=rngs)
        self.reduction = create_linear(4 * channels, 2 * channels, use_bias=False, rngs=rngs)

    def __call__(self, x: Clip) -> Clip:
        x = rearrange(_pad_to_multiple(x, 2), "t (h y) (w x) c -> t h w (x y c)", y=2, x=2)
        return self.reduction(self.norm(x))


class Swin(nnx.Module):
    def __init__(self, size: SwinSize, rate_scale: float, *, rngs: nnx.Rngs) -> None:
        self.mixes_frames = size.window[0] > 1
        self.widths = tuple(size.channels << stage for stage in range(4))
        self.drop_path_rate = rate_scale * size.drop_path_rate
        time_axis = (1,) * self.mixes_frames
        self.patch_weight = create_embedding(
            size.channels, 3, *time_axis, PATCH_SIZE, PATCH_SIZE, rngs=rngs
        )
        self.patch_bias = nnx.Param(jnp.zeros(size.channels))
        self.patch_norm = create_layer_norm(size.channels, rngs=rngs)
        self.stages = nnx.List(
            nnx.List(
                SwinBlock(
                    self.widths[stage],
                    size.head_count << stage,
                    size.window,
                    index % 2 == 1,
                    rngs=rngs,
                )
                for index in range(depth)
            )
            for stage, depth in enumerate(size.depths)
        )
        self.downsamples = nnx.List(PatchMerging(width, rngs=rngs) for width in self.widths[:-1])
        normalized_widths = () if self.mixes_frames else self.widths
        self.output_norms = nnx.List(create_layer_norm(x, rngs=rngs) for x in normalized_widths)

    def __call__(self, frames: Clip, dropout: DropoutKeys | None = None) -> list[Clip]:
        """Returns the maps at strides 4, 8, 16 and 32."""
        pattern = "t (h y) (w x) c -> t h w (c y x)"
        x = rearrange(_pad_to_multiple(frames, PATCH_SIZE), pattern, y=PATCH_SIZE, x=PATCH_SIZE)
        x = einsum("thwc,dc->thwd", x, self.patch_weight[...].reshape(self.widths[0], -1))
        x, outputs = self.patch_norm(x + self.patch_bias[...]), []
        rates = iter(np.linspace(0, self.drop_path_rate, sum(map(len, self.stages))))
        for stage, blocks in enumerate(self.stages):
            x = self.downsamples[stage - 1](x) if stage else x
            for block in blocks:
                x = call_block(block, x, self._draw_path_scales(len(x), 1 - next(rates), dropout))
            outputs.append(x if self.mixes_frames else self.output_norms[stage](x))
        return outputs

    def _draw_path_scales(
        self, frame_count: int, probability: float, dropout: DropoutKeys | None
    ) -> Array | None:
        if dropout is None or not self.drop_path_rate:
            return None
        shape = 2, 1 if self.mixes_frames else frame_count, 1, 1, 1
        return dropout.draw_mask(shape, probability) / np.float32(probability)


def _pad_to_multiple(x: Clip, multiple: int) -> Clip:
    return jnp.pad(x, [(0, 0), *((0, -length % multiple) for length in x.shape[1:3]), (0, 0)])
