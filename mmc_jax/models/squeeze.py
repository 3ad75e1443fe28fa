"""HSNet's squeeze network: 4D convolutions that reduce the support axes of each level."""

import math
from typing import NamedTuple

import jax
from einops import rearrange
from flax import nnx
from jaxtyping import Array, Float

from mmc_jax.layers.computation import run_block
from mmc_jax.layers.conv4d import CenterPivotConv4d, Correlation
from mmc_jax.layers.normalization import GroupNorm
from mmc_jax.layers.resize import resize

GROUP_COUNT = 4
# One row per level, coarsest first.
KERNEL_SIZES = ((3, 3, 3), (5, 3, 3), (5, 5, 3))
SUPPORT_STRIDES = ((2, 2, 2), (4, 2, 2), (4, 4, 2))


def get_squeezed_lengths(grid_lengths: list[int]) -> list[int]:
    """Returns each level's support length after its encoder. Levels are summed, so must agree."""
    return [
        math.ceil(length / math.prod(strides))
        for length, strides in zip(grid_lengths, SUPPORT_STRIDES, strict=True)
    ]


def average_support_axes(x: Correlation) -> Float[Array, "b hq wq c"]:
    # There are only a few cells, and XLA's reduction over middle axes is slow.
    first, *others = rearrange(x, "b hq wq hs ws c -> (hs ws) b hq wq c")
    return sum(others, first) / (1 + len(others))


class SqueezeBlock(nnx.Module):
    """Three rounds of 4D convolution, group normalisation and ReLU."""

    def __init__(
        self,
        channels: tuple[int, ...],
        kernel_sizes: tuple[int, ...] = (3, 3, 3),
        support_strides: tuple[int, ...] = (1, 1, 1),
        *,
        rngs: nnx.Rngs,
    ) -> None:
        layers = zip(channels[:-1], channels[1:], kernel_sizes, support_strides, strict=True)
        self.convs = nnx.List(CenterPivotConv4d(*layer, rngs=rngs) for layer in layers)
        self.norms = nnx.List(GroupNorm(width, GROUP_COUNT) for width in channels[1:])

    def __call__(self, x: Correlation) -> Correlation:
        return self.continue_from(self.convs[0](x))

    def continue_from(self, first_output: Correlation) -> Correlation:
        """Runs the block, given the output of its first convolution."""
        x = jax.nn.relu(self.norms[0](first_output))
        for index in range(1, len(self.convs)):
            x = jax.nn.relu(self.norms[index](self.convs[index](x)))
        return x


class SqueezeOutput(NamedTuple):
    """Per level, coarsest first, with the batch and time axes merged."""

    encoded: list[Correlation]
    mixed: list[Correlation]


class SqueezeNetwork(nnx.Module):
    def __init__(
        self, tap_counts: tuple[int, ...], channels: tuple[int, ...], *, rngs: nnx.Rngs
    ) -> None:
        levels = zip(tap_counts, KERNEL_SIZES, SUPPORT_STRIDES, strict=True)
        self.encoders = nnx.List(
            SqueezeBlock((tap_count, *channels), kernel_sizes, strides, rngs=rngs)
            for tap_count, kernel_sizes, strides in levels
        )
        self.mixers = nnx.List(SqueezeBlock(channels[-1:] * 4, rngs=rngs) for _ in range(2))

    def get_first_convs(self) -> list[CenterPivotConv4d]:
        return [encoder.convs[0] for encoder in self.encoders]

    def __call__(self, first_outputs: list[Correlation]) -> SqueezeOutput:
        """Continues from each level's result of `convolve_correlation`."""
        levels = zip(self.encoders, first_outputs, strict=True)
        encoded = [run_block(encoder.continue_from, x) for encoder, x in levels]
        mixed = encoded[:1]
        for mixer, finer in zip(self.mixers, encoded[1:], strict=True):
            coarser = rearrange(mixed[-1], "b hq wq hs ws c -> b hq wq (hs ws c)")
            upsampled = resize(coarser, (finer.shape[1], finer.shape[2]), "align_corners")
            mixed.append(run_block(mixer, finer + upsampled.reshape(finer.shape)))
        return SqueezeOutput(encoded, mixed)
