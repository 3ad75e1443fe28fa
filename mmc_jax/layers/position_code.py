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
