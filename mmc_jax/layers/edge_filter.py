"""A joint bilateral filter."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

RADIUS = 3
COLOR_SIGMA = 0.08


def smooth_along_edges(
    values: Float[Array, "h w"], image: Float[Array, "h w 3"]
) -> Float[Array, "h w"]:
    """Averages `values` over nearby pixels of similar colour. `image` is in [0, 1]."""
    height, width = values.shape
    planes = jnp.concatenate([values[None], jnp.moveaxis(image, -1, 0)])
    padded = jnp.pad(planes, ((0, 0), (RADIUS, RADIUS), (RADIUS, RADIUS)), mode="edge")
    # Without the barrier, every shift would recompute the inputs.
    value_plane, *color_planes = jax.lax.optimization_barrier(list(padded))
    center = jnp.s_[RADIUS : RADIUS + height, RADIUS : RADIUS + width]
    total = weight_sum = jnp.zeros_like(values)
    for row in range(2 * RADIUS + 1):
        for column in range(2 * RADIUS + 1):
            shifted = jnp.s_[row : row + height, column : column + width]
            distance = sum((plane[shifted] - plane[center]) ** 2 for plane in color_planes)
            weight = jnp.exp(-distance / (2 * COLOR_SIGMA**2))
            total, weight_sum = total + weight * value_plane[shifted], weight_sum + weight
    return total / weight_sum
