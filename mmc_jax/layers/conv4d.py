"""The centre-pivot 4D convolution of HSNet."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from flax import nnx
from jaxtyping import Array, Float

from mmc_jax.layers.linear import create_conv, einsum
from mmc_jax.layers.resize import Size
from mmc_jax.layers.support_window import SupportWindow

type Correlation = Float[Array, "b hq wq hs ws c"]

# Up to this many support cells, one dense matrix product is faster than a convolution over
# thousands of images that are no larger than its kernel.
MAX_DENSE_SUPPORT_CELLS = 32


class SupportTerms(NamedTuple):
    """The part of the convolution that each query cell computes independently."""

    convolved: Array  # The support-side convolution.
    pivots: Array  # The strided support cells, which the query-side convolution reads.


class CenterPivotConv4d(nnx.Module):
    """4D convolution restricted to the kernel's two central planes.

    It is the sum of a 2D convolution over the query axes and one over the support axes. Only the
    support axes are strided.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        support_stride: int,
        *,
        rngs: nnx.Rngs,
    ) -> None:
        self.kernel_size = kernel_size
        self.support_stride = support_stride
        self.query_conv = create_conv(in_channels, out_channels, kernel_size, rngs=rngs)
        self.support_conv = create_conv(
            in_channels, out_channels, kernel_size, support_stride, rngs=rngs
        )

    def __call__(self, x: Correlation) -> Correlation:
        return self.add_query_term(self.convolve_support(x))

    def convolve_support(self, x: Float[Array, "... hs ws c"]) -> SupportTerms:
        pivots = x[..., :: self.support_stride, :: self.support_stride, :]
        height, width = x.shape[-3:-1]
        if height * width > MAX_DENSE_SUPPORT_CELLS:
            return SupportTerms(self.support_conv(x), pivots)

        matrix = einsum(
            "hyi,wxj,ijcd->hwcyxd",
            self._create_kernel_selector(height),
            self._create_kernel_selector(width),
            self.support_conv.kernel[...],
        )
        convolved = einsum("...hwc,hwcyxd->...yxd", x, matrix)
        assert self.support_conv.bias is not None
        return SupportTerms(convolved + self.support_conv.bias[...], pivots)

    def add_query_term(self, terms: SupportTerms) -> Correlation:
        query_term = self.query_conv(rearrange(terms.pivots, "b hq wq hs ws c -> b hs ws hq wq c"))
        return terms.convolved + rearrange(query_term, "b hs ws hq wq c -> b hq wq hs ws c")

    def expand_window(self, y: Correlation, window: SupportWindow, grid_size: Size) -> Correlation:
        """Turns the output for `window` into that for a grid that is zero elsewhere."""
        assert self.query_conv.bias is not None and self.support_conv.bias is not None
        output_size = [math.ceil(length / self.support_stride) for length in grid_size]
        biases = self.query_conv.bias[...] + self.support_conv.bias[...]
        full = jnp.broadcast_to(biases, (*y.shape[:3], *output_size, len(biases)))
        top, left = jnp.asarray(window.start) // self.support_stride
        return jax.lax.dynamic_update_slice(full, y, (0, 0, 0, top, left, 0))

    def _create_kernel_selector(self, length: int) -> np.ndarray:
        """Element `[i, o, k]` is 1 if output `o` reads input `i` through kernel index `k`."""
        inputs, outputs, kernel_indices = np.ogrid[
            :length, : math.ceil(length / self.support_stride), : self.kernel_size
        ]
        is_read = inputs == outputs * self.support_stride + kernel_indices - self.kernel_size // 2
        return is_read.astype(np.float32)
