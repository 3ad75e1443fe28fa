"""The unpadded part of a map, and the position codes that follow from it."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from mmc_jax.layers.resize import Size, compute_interpolation


def resize_nearest(x: Float[Array, "t h w c"], size: Size) -> Float[Array, "t height width c"]:
    for axis, length in enumerate(size, 1):
        indices = compute_interpolation(x.shape[axis], length, "nearest").lower
        x = jnp.take(x, indices, axis, mode="clip")
    return x


def create_sine_table(is_valid: Bool[Array, " n"], channels: int, offset: float = 0) -> Array:
    """Encodes each position's count of valid ones, less `offset`, relative to their total."""
    counts = jnp.cumsum(is_valid)
    positions = (counts - offset) / (counts[-1] + 1e-6) * (2 * np.pi)
    angles = positions[:, None] / np.float32(10000 ** (np.arange(channels) // 2 * 2 / channels))
    return jnp.where(np.arange(channels) % 2, jnp.cos(angles), jnp.sin(angles))


class Extent(NamedTuple):
    """Which rows and columns are no padding. Padding is at the bottom and on the right."""

    rows: Bool[Array, " h"]
    columns: Bool[Array, " w"]

    @classmethod
    def create(cls, padded_size: Size, size: ArrayLike | Size) -> "Extent":
        height, width = jnp.asarray(size)
        return cls(jnp.arange(padded_size[0]) < height, jnp.arange(padded_size[1]) < width)

    @property
    def size(self) -> Size:
        return len(self.rows), len(self.columns)

    @property
    def mask(self) -> Bool[Array, " n"]:
        return (self.rows[:, None] & self.columns).ravel()

    @property
    def lengths(self) -> Float[Array, " 2"]:
        """The unpadded width and height."""
        return jnp.stack([self.columns.sum(), self.rows.sum()]).astype(jnp.float32)

    def resize(self, size: tuple[int, ...]) -> "Extent":
        pairs = zip(self, size, strict=True)
        return Extent(*(x[compute_interpolation(len(x), n, "nearest").lower] for x, n in pairs))

    def create_code(self, channels: int) -> Float[Array, "h w c"]:
        rows, columns = (create_sine_table(x, channels // 2, 0.5) for x in self)
        empty = create_sine_table(jnp.zeros(1, bool), channels // 2, 0.5)  # Of a padded line.
        row_code = jnp.where(self.columns[:, None], rows[:, None], empty)
        column_code = jnp.where(self.rows[:, None, None], columns, empty)
        return jnp.concatenate([row_code, column_code], axis=-1)
