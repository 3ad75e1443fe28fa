"""Fixed sinusoidal position codes."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


def create_sine_code(grid_shape: tuple[int, ...], channels: int) -> Float[Array, "*grid c"]:
    """Concatenates one code per axis of `grid_shape`, and zero-pads the result to `channels`."""
    axis_channels = 2 * (channels // (2 * len(grid_shape)))
    frequencies = 10000.0 ** (-np.arange(0, axis_channels, 2) / axis_channels)
    code = jnp.zeros((*grid_shape, channels))
    for axis, length in enumerate(grid_shape):
        angles = np.outer(2 * np.pi * np.arange(1, length + 1) / (length + 1e-6), frequencies)
        table = np.zeros((length, channels), np.float32)
        start = axis * axis_channels
        table[:, start : start + axis_channels : 2] = np.sin(angles)
        table[:, start + 1 : start + axis_channels : 2] = np.cos(angles)
        # Summing small per-axis tables keeps the full code out of the program's constants.
        code += table.reshape(length, *[1] * (len(grid_shape) - axis - 1), channels)
    return code


def rotate_by_position(x: Float[Array, "... h w c"]) -> Float[Array, "... h w c"]:
    """Axial rotary embedding: rotates adjacent channel pairs by the cell's integer coordinates.

    The first half of the pairs follows the column, and the second half the row.
    """
    height, width, channels = x.shape[-3:]
    frequencies = np.float32(10000.0 ** (-np.arange(0, channels, 4) / channels))
    row_angles, column_angles = (
        np.arange(n, dtype=np.float32)[:, None] * frequencies for n in (height, width)
    )

    angles = np.concatenate(np.broadcast_arrays(column_angles[None], row_angles[:, None]), axis=-1)
    cos, sin, even, odd = np.cos(angles), np.sin(angles), x[..., 0::2], x[..., 1::2]
    # Returning the pairs' halves one after the other avoids an interleaving copy. Queries and
    # keys get the same permutation, so their products are unchanged.
    return jnp.concatenate([even * cos - odd * sin, odd * cos + even * sin], axis=-1)


def permute_like_rotated(x: Float[Array, "... c"]) -> Float[Array, "... c"]:
    """Gives tokens without a position the channel order of `rotate_by_position`."""
    return jnp.concatenate([x[..., 0::2], x[..., 1::2]], axis=-1)
