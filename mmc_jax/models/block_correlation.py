"""A level's correlation and first convolution, computed by blocks of support cells.

A masked-out cell correlates to exactly zero, and the convolution is linear. A CPU therefore visits
only the blocks that the mask touches, a few at a time, and never stores the whole correlation.
Shapes do not depend on the mask, so one program serves every support and every training step.
"""

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, Float, Int

from mmc_jax.layers.accumulation import accumulate
from mmc_jax.layers.computation import is_cpu
from mmc_jax.layers.conv4d import CenterPivotConv4d, Correlation
from mmc_jax.models.hypercorrelation import Level, correlate_level

# Fewer cells per product lower its rate, and more waste work on the last, partly filled chunk.
CPU_CHUNK_CELLS = 128


def convolve_correlation(
    conv: CenterPivotConv4d, query: Level, support: Level, mask: Float[Array, "b hs ws"]
) -> Correlation:
    """`query` is `(b, t, ...)` and `support` `(b, ...)`. The result merges the axes `b` and `t`."""
    stride = conv.support_stride
    if is_cpu():
        y = _convolve_masked_blocks(conv, query, support, mask)
    else:
        support, blocks = jax.tree.map(lambda x: _split_blocks(x, stride), (support, mask))
        terms = conv.convolve_blocks(correlate_level(query, support, blocks))
        terms = terms.reshape(*terms.shape[:4], -(-mask.shape[1] // stride), -1, *terms.shape[-3:])
        y = _shift_blocks(terms[..., 0, 0, :], 0, 0)
        for row, column in ((0, 1), (1, 0), (1, 1)):
            y += _shift_blocks(terms[..., row, column, :], row, column)
    return rearrange(y + conv.get_bias(), "b t ... -> (b t) ...")


def _split_blocks(x: Float[Array, "b h w ..."], stride: int) -> Float[Array, "b block cell ..."]:
    padding = [(0, 0), *((0, -length % stride) for length in x.shape[1:3])]
    x = jnp.pad(x, padding + [(0, 0)] * (x.ndim - 3))
    return rearrange(x, "b (i h) (j w) ... -> b (i j) (h w) ...", h=stride, w=stride)


def _shift_blocks(x: Float[Array, "... i j c"], rows: int, columns: int) -> Array:
    padding = [(0, 0, 0)] * (x.ndim - 3) + [(rows, -rows, 0), (columns, -columns, 0), (0, 0, 0)]
    return jax.lax.pad(x, 0.0, padding)


def _convolve_masked_blocks(
    conv: CenterPivotConv4d, query: Level, support: Level, mask: Float[Array, "b hs ws"]
) -> Float[Array, "b t hq wq i j c"]:
    stride = conv.support_stride
    row_count, column_count = (-(-length // stride) for length in mask.shape[1:])
    chunk_length = min(CPU_CHUNK_CELLS // stride**2, row_count * column_count)
    cells = _split_blocks(jnp.arange(mask[0].size).reshape(mask[:1].shape), stride)[0]
    weights = _split_blocks(mask, stride)
    is_empty = ~weights.any(axis=-1)
    chunk_count = -(-(~is_empty).sum(axis=1).max() // chunk_length)
    # Masked blocks come first. The padding is an index beyond the grid, whose weights read as 0.
    padding = ((0, 0), (0, -len(cells) % chunk_length))
    order = jnp.pad(jnp.argsort(is_empty, axis=1), padding, constant_values=len(cells))

    def add_chunk(total: Array, index: Array, conv: CenterPivotConv4d, inputs: tuple) -> Array:
        query, support, cells, weights, order = inputs
        blocks = jax.lax.dynamic_slice_in_dim(order, index * chunk_length, chunk_length, axis=1)
        chunk_cells = cells.at[blocks].get(mode="clip")
        chunk = jax.tree.map(lambda x: _gather(x, chunk_cells), support)
        terms = conv.convolve_blocks(correlate_level(query, chunk, _gather(weights, blocks)))
        return jax.vmap(_add_blocks)(total, terms, *jnp.divmod(blocks, column_count))

    support = jax.tree.map(lambda x: rearrange(x, "b h w ... -> b (h w) ..."), support)
    shape = (*query[0].norms.shape, row_count, column_count, len(conv.get_bias()))
    inputs = query, support, cells, weights, order
    return accumulate(add_chunk, jnp.zeros(shape), chunk_count, conv, inputs)


def _gather(x: Float[Array, "b n ..."], indices: Int[Array, "b ..."]) -> Array:
    return jax.vmap(lambda values, i: values.at[i].get(mode="fill", fill_value=0))(x, indices)


def _add_blocks(total: Array, terms: Array, rows: Array, columns: Array) -> Array:
    offsets = np.arange(2)
    indices = rows[:, None, None] + offsets[:, None], columns[:, None, None] + offsets
    return total.at[:, :, :, *indices].add(terms, mode="drop")
