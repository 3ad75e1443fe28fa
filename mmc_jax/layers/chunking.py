"""Processing independent rows in chunks that stay in a CPU's cache."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array

from mmc_jax.layers.computation import is_cpu

CPU_CHUNK_ELEMENTS = 1 << 21  # 8 MB of a function's largest intermediate.


def map_row_chunks(function: Callable[..., Array], row_elements: int, *arrays: Array) -> Array:
    """Returns `function(*arrays)`, whose largest intermediate has `row_elements` per row."""
    row_count = len(arrays[0])
    chunk_count = min(-(-row_count * row_elements // CPU_CHUNK_ELEMENTS), row_count)
    if chunk_count < 2 or not is_cpu():
        return function(*arrays)
    # A divisor avoids padding, which copies both the inputs and the output.
    counts = range(chunk_count, 2 * chunk_count)
    chunk_count = next((count for count in counts if row_count % count == 0), chunk_count)

    def split(x: Array) -> Array:
        x = jnp.pad(x, [(0, -row_count % chunk_count)] + [(0, 0)] * (x.ndim - 1))
        return x.reshape(chunk_count, -1, *x.shape[1:])

    y = jax.lax.map(lambda chunks: function(*chunks), [split(x) for x in arrays])
    return y.reshape(-1, *y.shape[2:])[:row_count]
