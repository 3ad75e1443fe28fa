"""The centre-pivot 4D convolution of HSNet."""

import jax.numpy as jnp
import numpy as np
from einops import rearrange
from flax import nnx
from jaxtyping import Array, Float

from mmc_jax.layers.linear import convolve, create_conv, einsum

type Correlation = Float[Array, "b hq wq hs ws c"]

# Up to this many support outputs, one matrix product each is faster than a convolution over
# thousands of images that are no larger than its kernel. It also skips the padding.
MAX_UNROLLED_OUTPUTS = 16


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
        pivots = x[..., :: self.support_stride, :: self.support_stride, :]
        query_term = self._convolve_query(rearrange(pivots, "b y x h w c -> b h w y x c"))
        query_term = rearrange(query_term, "b h w y x c -> b y x h w c")
        return query_term + self._convolve_support(x) + self.get_bias()

    def get_bias(self) -> Array:
        assert self.query_conv.bias is not None and self.support_conv.bias is not None
        return self.query_conv.bias[...] + self.support_conv.bias[...]

    def convolve_blocks(
        self, x: Float[Array, "b t hq wq block c cell"]
    ) -> Float[Array, "b t hq wq block 2 2 d"]:
        """Returns what each block of stride x stride support cells adds to the output.

        Block (i, j) reaches the outputs (i, j) to (i + 1, j + 1), provided that
        `kernel_size // 2 < support_stride`. The biases are left out.
        """
        cells, outputs = np.ogrid[: self.support_stride, :2]
        indices = cells - outputs * self.support_stride + self.kernel_size // 2
        is_read = (indices >= 0) & (indices < self.kernel_size)
        indices = np.where(is_read, indices, self.kernel_size)
        kernel = jnp.pad(self.support_conv.kernel[...], ((0, 1), (0, 1), (0, 0), (0, 0)))
        matrix = rearrange(kernel[indices][:, :, indices], "h i w j c d -> (c h w) (i j d)")
        terms = einsum("...k,kn->...n", rearrange(x, "... c cell -> ... (c cell)"), matrix)
        query_term = self._convolve_query(rearrange(x[..., 0], "b t y x n c -> b t n y x c"))
        query_term = rearrange(query_term, "b t n y x d -> b t y x n 1 1 d")
        terms = rearrange(terms, "... (i j d) -> ... i j d", i=2, j=2)
        return terms + jnp.pad(query_term, [(0, 0)] * 5 + [(0, 1), (0, 1), (0, 0)])

    def _convolve_query(self, x: Float[Array, "... hq wq c"]) -> Float[Array, "... hq wq d"]:
        padding = [(self.kernel_size // 2,) * 2] * 2
        y = convolve(x.reshape(-1, *x.shape[-3:]), self.query_conv.kernel[...], (1, 1), padding)
        return y.reshape(*x.shape[:-1], -1)

    def _convolve_support(self, x: Correlation) -> Correlation:
        kernel = self.support_conv.kernel[...]
        rows, columns = (self._list_spans(length) for length in x.shape[-3:-1])
        if len(rows) * len(columns) > MAX_UNROLLED_OUTPUTS:
            padding, strides = [(self.kernel_size // 2,) * 2] * 2, (self.support_stride,) * 2
            y = convolve(x.reshape(-1, *x.shape[-3:]), kernel, strides, padding)
        else:
            outputs = [
                einsum("...hwc,hwcd->...d", x[..., row, column, :], kernel[i, j])
                for row, i in rows
                for column, j in columns
            ]
            y = jnp.stack(outputs, axis=-2)
        return y.reshape(*x.shape[:3], len(rows), len(columns), -1)

    def _list_spans(self, length: int) -> list[tuple[slice, slice]]:
        """Returns, for each output on one support axis, the inputs and the kernel indices."""
        spans = []
        for center in range(0, length, self.support_stride):
            origin = center - self.kernel_size // 2
            start, stop = max(origin, 0), min(origin + self.kernel_size, length)
            spans.append((slice(start, stop), slice(start - origin, stop - origin)))
        return spans
