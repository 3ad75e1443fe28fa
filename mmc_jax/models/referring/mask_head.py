"""The dynamic mask head: a tiny per-pixel network whose weights each query supplies."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from flax import nnx
from jaxtyping import Array, Float

from mmc_jax.layers.linear import einsum_float32
from mmc_jax.layers.transformer import Mlp

WIDTH = 8
MASK_STRIDE = 4


class MaskHead(nnx.Module):
    def __init__(self, channels: int, pixel_channels: int, *, rngs: nnx.Rngs) -> None:
        self.sizes = WIDTH * (pixel_channels + 2), WIDTH * WIDTH, WIDTH, WIDTH, WIDTH, 1
        self.controller = Mlp((*[channels] * 3, sum(self.sizes)), rngs=rngs)

    def __call__(
        self,
        project_pixels: Callable[[Float[Array, "t d c"]], Float[Array, "t h w d"]],
        queries: Float[Array, "t q c"],
        centers: Float[Array, "t q 2"],
    ) -> Float[Array, "t q h w"]:
        """`centers` are x and y in input pixels, so everything that follows them is float32."""
        first, second, third, *biases = jnp.split(
            self.controller(queries), np.cumsum(self.sizes)[:-1], axis=-1
        )
        first, second = (rearrange(x, "t q (d c) -> t q d c", d=WIDTH) for x in (first, second))
        x = project_pixels(rearrange(first[..., :-2], "t q d c -> t (q d) c"))
        x = rearrange(x, "t h w (q d) -> t q d h w", d=WIDTH)
        column_term, row_term = (
            first[..., axis - 2, None]
            * (centers[..., axis, None, None] - MASK_STRIDE * (np.arange(length) + 0.5))
            for axis, length in enumerate(x.shape[:-3:-1])
        )
        x = jax.nn.relu(
            x + column_term[..., None, :] + (row_term + biases[0][..., None])[..., None]
        )
        x = einsum_float32("tqed,tqdhw->tqehw", second, x) + biases[1][..., None, None]
        return einsum_float32("tqe,tqehw->tqhw", third, jax.nn.relu(x)) + biases[2][..., None]
