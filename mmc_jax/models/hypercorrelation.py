"""Cosine similarities between query features and masked support features."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from einops import rearrange
from jaxtyping import Array, Float

from mmc_jax.layers.linear import einsum
from mmc_jax.layers.resize import Size, create_aligned_matrices, resize_planes

NORM_EPSILON = 1e-5
# On CPU, a chunk of this many similarities per sample (5 MB) is consumed while it is in cache.
CPU_CHUNK_ELEMENTS = 1_300_000


class Tap(NamedTuple):
    """One backbone output. Its cell norms are computed once and serve every pairing."""

    values: Array  # (..., h, w, c) for a query and (..., c, h, w) for a support.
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


def transpose_for_support(features: Pyramid) -> Pyramid:
    """Moves channels first. XLA would otherwise transpose the support again for every frame."""
    return [[Tap(jnp.moveaxis(x, -1, -3), norms) for x, norms in level] for level in features]


def create_support(features: Pyramid, mask: Float[Array, "b h w"]) -> Support:
    """`features` comes from `transpose_for_support`, and `mask` has the image's size."""
    mask = mask.astype(jnp.float32)
    size = mask.shape[-2], mask.shape[-1]
    matrices = [create_aligned_matrices(size, get_grid_size(level)) for level in features]
    return Support(features, [resize_planes(mask, *pair) for pair in matrices])


def correlate_level(
    query: Level, support: Level, mask: Float[Array, "b hs ws"]
) -> Float[Array, "b t hq wq hs ws tap"]:
    """Correlates the `t` frames of each query, `(b, t, hq, wq, c)`, with its support.

    Masking and normalisation are per-cell factors, so they scale the product's output instead of
    copying both feature maps.
    """
    channels = []
    for query_tap, support_tap in zip(query, support, strict=True):
        query_scale = 1 / (query_tap.norms + NORM_EPSILON)
        support_scale = mask / (mask * support_tap.norms + NORM_EPSILON)
        products = einsum("btyxc,bchw->btyxhw", query_tap.values, support_tap.values)
        scale = query_scale[..., None, None] * support_scale[:, None, None, None]
        channels.append(jax.nn.relu(products) * scale)
    return jnp.stack(channels, axis=-1)


def map_correlation[T](
    function: Callable[[Array], T], query: Level, support: Level, mask: Float[Array, "b hs ws"]
) -> T:
    """Returns `function(correlate_level(...))` for a function that is independent per query cell.

    On CPU the query cells are processed in chunks, so the full correlation (45 MB per frame at
    241x425) is never stored.
    """
    frame_count, height, width = query[0].norms.shape[1:]
    cell_count = frame_count * height * width
    max_chunk_cells = max(CPU_CHUNK_ELEMENTS // (mask[0].size * len(support)), height, width)
    if jax.default_backend() != "cpu" or cell_count <= max_chunk_cells:
        return function(correlate_level(query, support, mask))

    chunk_cells = max(size for size in range(1, max_chunk_cells + 1) if cell_count % size == 0)
    cells = jax.tree.map(lambda x: rearrange(x, "b t h w ... -> b 1 1 (t h w) ..."), query)

    def process_chunk(start: Array) -> T:
        chunk = jax.tree.map(
            lambda x: jax.lax.dynamic_slice_in_dim(x, start, chunk_cells, axis=3), cells
        )
        return function(correlate_level(chunk, support, mask))

    def merge_chunks(chunks: Array) -> Array:
        merged = rearrange(chunks, "n b 1 1 m ... -> b (n m) ...")
        return rearrange(merged, "b (t h w) ... -> b t h w ...", h=height, w=width)

    outputs = jax.lax.map(process_chunk, jnp.arange(0, cell_count, chunk_cells))
    return jax.tree.map(merge_chunks, outputs)
