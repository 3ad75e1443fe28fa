"""Normalisation layers with PyTorch's epsilon."""

import jax
import jax.numpy as jnp
from einops import reduce, repeat
from flax import nnx
from jaxtyping import Array, Float

from mmc_jax.layers.computation import is_cpu
from mmc_jax.layers.initializers import initialize_ones, initialize_zeros

EPSILON = 1e-5  # Flax defaults to 1e-6.


def create_layer_norm(channels: int, epsilon: float = EPSILON, *, rngs: nnx.Rngs) -> nnx.LayerNorm:
    # The fast variance, E[x^2] - E[x]^2, loses precision when the mean is large.
    return nnx.LayerNorm(
        channels,
        epsilon=epsilon,
        use_fast_variance=False,
        scale_init=initialize_ones,
        bias_init=initialize_zeros,
        rngs=rngs,
    )


class GroupNorm(nnx.Module):
    """Group normalisation over every axis but the first.

    Unlike `nnx.GroupNorm`, it reduces over positions before it reduces within groups. The large
    reduction then runs over contiguous channel vectors, which XLA vectorises.
    """

    def __init__(self, channels: int, group_count: int) -> None:
        self.group_count = group_count
        self.scale = nnx.Param(jnp.ones(channels))
        self.bias = nnx.Param(jnp.zeros(channels))

    def __call__(self, x: Float[Array, "b ... c"]) -> Float[Array, "b ... c"]:
        positions = x.reshape(x.shape[0], -1, x.shape[-1])
        if is_cpu():  # Or XLA folds the reshape into the reductions, which are then slower.
            positions = jax.lax.optimization_barrier(positions)
        centered = positions - self._average_groups(positions)
        scale = self.scale[...] * jax.lax.rsqrt(self._average_groups(centered**2) + EPSILON)
        return (centered * scale + self.bias[...]).reshape(x.shape)

    def _average_groups(self, x: Float[Array, "b n c"]) -> Float[Array, "b 1 c"]:
        means = reduce(x.mean(axis=1), "b (g c) -> b g", "mean", g=self.group_count)
        return repeat(means, "b g -> b 1 (g c)", c=x.shape[-1] // self.group_count)
