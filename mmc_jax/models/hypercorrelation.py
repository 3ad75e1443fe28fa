"""Cosine similarities between query features and masked support features."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from mmc_jax.layers.linear import einsum
from mmc_jax.layers.resize import Size, create_aligned_matrices, resize_planes

NORM_EPSILON = 1e-5


class Tap(NamedTuple):
    """One backbone output. Its cell norms are computed once and serve every pairing."""

    values: Float[Array, "... h w c"]
    norms: Float[Array, "... h w"]


type Level = list[Tap]
type Pyramid = list[Level]  # Coarsest level first.


class Support(NamedTuple):
    """A support image's features, and its mask resized to each level."""

    features: Pyramid
    masks: list[Float[Array, "b h w"]]


def create_tap(values: Float[Array, "b h w c"]) -> Tap:
    return Tap(values, jnp.linalg.norm(values, axis=-1))


def get_grid_size(level: Level) -> Size:
    return level[0].norms.shape[-2], level[0].norms.shape[-1]


def create_support(features: Pyramid, mask: Float[Array, "b h w"]) -> Support:
    """`mask` has the image's size."""
    mask = mask.astype(jnp.float32)
    size = mask.shape[-2], mask.shape[-1]
    matrices = [create_aligned_matrices(size, get_grid_size(level)) for level in features]
    return Support(features, [resize_planes(mask, *pair) for pair in matrices])


def correlate_level(
    query: Level, support: Level, mask: Float[Array, "b m n"]
) -> Float[Array, "b t hq wq m tap n"]:
    """Correlates the `t` frames of each query, `(b, t, hq, wq, c)`, with `(b, m, n, c)` cells.

    The query's normalisation scales the product, which avoids a copy of its feature map.
    """
    channels = []
    for query_tap, support_tap in zip(query, support, strict=True):
        cells = support_tap.values * (mask / (mask * support_tap.norms + NORM_EPSILON))[..., None]
        products = einsum("btyxc,bmnc->btyxmn", query_tap.values, cells)
        query_scale = 1 / (query_tap.norms + NORM_EPSILON)
        channels.append(jax.nn.relu(products) * query_scale[..., None, None])
    return jnp.stack(channels, axis=-2)
