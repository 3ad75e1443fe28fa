"""Multi-scale deformable attention, in plain JAX."""

from collections.abc import Sequence
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from flax import nnx
from jaxtyping import Array, Bool, Float

from mmc_jax.layers.attention import Tokens
from mmc_jax.layers.computation import is_cpu
from mmc_jax.layers.linear import create_linear
from mmc_jax.layers.resize import Size

type Locations = Float[Array, "b q head level point 2"]  # x and y, as fractions of each level.
type Weights = Float[Array, "b q head level point"]


def split_levels(x: Float[Array, "b n ..."], sizes: Sequence[Size]) -> list[Array]:
    """Returns each level as a map `(b, height, width, ...)`."""
    parts = jnp.split(x, np.cumsum([h * w for h, w in sizes])[:-1], axis=1)
    return [y.reshape(len(x), *size, *x.shape[2:]) for y, size in zip(parts, sizes, strict=True)]


def sample_levels(
    values: Float[Array, "b n head c"],
    sizes: Sequence[Size],
    locations: Locations,
    weights: Weights,
) -> Tokens:
    """Returns the weighted sum of bilinear samples. Cells outside a level are zero."""
    batch_size, _, head_count, channels = values.shape
    # With a border of zeros, and clipped coordinates, no corner needs a validity mask.
    borders = ((0, 0), (1, 1), (1, 1), (0, 0), (0, 0))
    padded = [
        jnp.pad(x, borders).reshape(batch_size, -1, channels) for x in split_levels(values, sizes)
    ]
    table = jax.lax.optimization_barrier(jnp.concatenate(padded, axis=1))
    level_starts = np.cumsum([0, *(x.shape[1] for x in padded[:-1])])[:, None]
    limits = np.array(sizes)[:, None, ::-1]
    row_strides = head_count * (limits[..., 0] + 2)

    positions = jnp.clip(locations * limits + 0.5, 0, limits + 1)
    corners = jnp.minimum(jax.lax.stop_gradient(jnp.floor(positions)), limits)
    fractions, (left, top) = positions - corners, jnp.moveaxis(corners.astype(jnp.int32), -1, 0)
    indices = (
        level_starts + top * row_strides + left * head_count + np.arange(head_count)[:, None, None]
    )
    gather = jax.vmap(
        lambda rows, i: rows.at[i].get(mode="promise_in_bounds", wrap_negative_indices=False)
    )

    def add_sample(total: Array, sample: tuple[Array, ...]) -> tuple[Array, None]:
        index, weight, x_fraction, y_fraction, row_stride = sample
        for row, column in product((0, 1), repeat=2):
            share = (y_fraction if row else 1 - y_fraction) * (
                x_fraction if column else 1 - x_fraction
            )
            total += (weight * share)[..., None] * gather(
                table, index + row * row_stride + column * head_count
            )
        return total, None

    per_sample = (indices, weights, fractions[..., 0], fractions[..., 1])
    samples = (
        *(rearrange(x, "b q h l p -> (l p) b q h") for x in per_sample),
        np.repeat(row_strides, weights.shape[-1]),
    )
    # One gather of all samples, or their stored values in the gradient, would take gigabytes.
    zeros = jnp.zeros((*weights.shape[:3], channels))
    total, _ = jax.lax.scan(jax.checkpoint(add_sample), zeros, samples, unroll=not is_cpu())
    return rearrange(total, "b q h c -> b q (h c)")


class DeformableAttention(nnx.Module):
    def __init__(
        self,
        channels: int,
        head_count: int,
        level_count: int = 4,
        point_count: int = 4,
        *,
        rngs: nnx.Rngs,
    ) -> None:
        self.sample_shape = head_count, level_count, point_count
        sample_count = head_count * level_count * point_count
        self.sampling_offsets = create_linear(channels, 2 * sample_count, rngs=rngs)
        self.attention_weights = create_linear(channels, sample_count, rngs=rngs)
        self.value_proj = create_linear(channels, channels, rngs=rngs)
        self.output_proj = create_linear(channels, channels, rngs=rngs)

    def __call__(
        self,
        queries: Tokens,
        references: Float[Array, "b q level _"],
        cells: Tokens,
        sizes: Sequence[Size],
        is_valid: Bool[Array, "b n"],
    ) -> Tokens:
        """A reference is a point (x, y) or a box (x, y, width, height) on each level."""
        values = jnp.where(is_valid[..., None], self.value_proj(cells), 0)
        values = rearrange(values, "b n (h c) -> b n h c", h=self.sample_shape[0])
        locations, weights = self.locate_samples(queries, references, sizes)
        return self.output_proj(sample_levels(values, sizes, locations, weights))

    def locate_samples(
        self, queries: Tokens, references: Array, sizes: Sequence[Size]
    ) -> tuple[Locations, Weights]:
        shape = (*queries.shape[:2], *self.sample_shape)
        references = references[:, :, None, :, None]
        logits = self.attention_weights(queries).reshape(*shape[:3], -1)
        scale = (
            references[..., 2:] / (2 * shape[-1])
            if references.shape[-1] == 4
            else 1 / np.array(sizes, np.float32)[:, None, ::-1]
        )
        offsets = self.sampling_offsets(queries).reshape(*shape, 2)
        return references[..., :2] + offsets * scale, jax.nn.softmax(logits).reshape(shape)
