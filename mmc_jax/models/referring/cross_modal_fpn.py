"""MUTR's pixel decoder. Only the attention between its reduced maps spans several frames."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from mmc_jax.layers.compilation import call_block
from mmc_jax.layers.dropout import DropoutKeys
from mmc_jax.layers.linear import convolve, create_conv, einsum_float32
from mmc_jax.layers.normalization import GroupNorm
from mmc_jax.layers.resize import resize
from mmc_jax.models.referring.architecture import ReferringArchitecture
from mmc_jax.models.referring.blocks import FeedForward, PackedAttention, Residual, Text
from mmc_jax.models.referring.extent import Extent, resize_nearest
from mmc_jax.models.referring.transformer import DROPOUT_RATE

type Clip = Float[Array, "t h w c"]

GROUP_COUNT = 8
REDUCTION_RATIOS = (8, 4, 2, 1)  # At strides 4, 8, 16 and 32.


class CrossModalStage(nnx.Module):
    def __init__(
        self, architecture: ReferringArchitecture, in_channels: int, level: int, *, rngs: nnx.Rngs
    ) -> None:
        channels, rate = architecture.channels, DROPOUT_RATE * architecture.dropout_scale
        self.level = level
        self.adapter = create_conv(in_channels, channels, 1, use_bias=False, rngs=rngs)
        self.layer = create_conv(channels, channels, 3, use_bias=False, rngs=rngs)
        self.adapter_norm, self.layer_norm = (GroupNorm(channels, GROUP_COUNT) for _ in range(2))
        self.self_attn, self.multihead_attn = (
            PackedAttention(channels, architecture.head_count, rate, rngs=rngs) for _ in range(2)
        )
        self.residual1, self.residual2 = (Residual(channels, rate, rngs=rngs) for _ in range(2))
        self.ffn3 = FeedForward(channels, architecture.hidden_channels, rate, rngs=rngs)

    def adapt(self, x: Clip) -> tuple[Clip, Clip]:
        """Returns the stage's input, and the reduced copy of it that `mix_frames` takes."""
        x, ratio = self.adapter_norm(self.adapter(x)), REDUCTION_RATIOS[self.level]
        return x, resize_nearest(x, (x.shape[1] // ratio, x.shape[2] // ratio))

    def mix_frames(self, reduced: Clip, extent: Extent, dropout: DropoutKeys | None) -> Clip:
        _, height, width, channels = reduced.shape
        extent = extent.resize(tuple(-(-length // (4 << self.level)) for length in extent.size))
        code = resize_nearest(extent.create_code(channels)[None], (height, width))
        coded, values = (x.reshape(1, -1, channels) for x in (reduced + code, reduced))
        mask = jnp.tile(extent.resize((height, width)).mask, (1, len(reduced)))
        return self.self_attn(coded, coded, values, mask, dropout).reshape(reduced.shape)

    def add_mixture(self, x: Clip, mixed: Clip, dropout: DropoutKeys | None) -> Clip:
        return self.residual1(x, resize(mixed, (x.shape[1], x.shape[2]), "half_pixel"), dropout)

    def __call__(
        self, x: Clip, coarser: Clip | None, text: Text, extent: Extent, dropout: DropoutKeys | None
    ) -> Clip:
        size = x.shape[1], x.shape[2]
        coded = x + extent.resize(size).create_code(x.shape[-1])
        x = self.residual2(x, self.multihead_attn.attend_to_text(coded, text, dropout), dropout)
        x = self.ffn3(x, dropout)
        if coarser is not None:
            x += resize_nearest(coarser, size)
        return jax.nn.relu(self.layer_norm(self.layer(x)))


class CrossModalFpn(nnx.Module):
    def __init__(
        self, architecture: ReferringArchitecture, fine_channels: int, *, rngs: nnx.Rngs
    ) -> None:
        self.channels = channels = architecture.channels
        self.stages = nnx.List(
            CrossModalStage(architecture, width, level, rngs=rngs)
            for level, width in enumerate((fine_channels, channels, channels, channels))
        )
        self.output = create_conv(channels, channels, 3, rngs=rngs)

    def __call__(
        self, levels: list[Clip], text: Text, extent: Extent, dropout: DropoutKeys | None
    ) -> Clip:
        """Takes each stage's result of `add_mixture`, and returns the input of `output`."""
        x = None
        for stage, level in reversed([*zip(self.stages, levels, strict=True)]):
            x = call_block(stage, level, x, text, extent, dropout=dropout)
        assert x is not None
        return x

    def project_pixels(self, x: Clip, weights: Float[Array, "t d c"]) -> Float[Array, "t h w d"]:
        """Applies `output` and then `weights`, which MUTR shares among frames, as one kernel."""
        assert self.output.bias is not None
        kernel = einsum_float32("yxic,dc->yxid", self.output.kernel[...], weights[0])
        bias = einsum_float32("c,dc->d", self.output.bias[...], weights[0])
        return convolve(x, kernel, (1, 1), [(1, 1), (1, 1)]) + bias
