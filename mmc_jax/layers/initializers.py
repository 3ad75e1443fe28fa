"""Initial weights, and modules that have shapes instead."""

from collections.abc import Callable
from functools import partial
from typing import cast

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

type Initializer = Callable[..., Array]


class _NoKeys:
    def params(self) -> None:
        return None


def create_abstract_module[M: nnx.Module](create_module: Callable[[nnx.Rngs], M]) -> M:
    """Returns a module whose variables have no values. Tracing their draws would take a second."""
    return nnx.eval_shape(lambda: create_module(cast(nnx.Rngs, _NoKeys())))


def create_uniform_initializer(fan_in: int) -> Initializer:
    """PyTorch's default for convolutions."""
    bound = fan_in**-0.5
    return _skip_without_key(partial(jax.random.uniform, minval=-bound, maxval=bound))


def _skip_without_key(initializer: Initializer) -> Initializer:
    def initialize(
        key: Array | None, shape: tuple[int, ...], dtype: jax.typing.DTypeLike = jnp.float32
    ) -> Array:
        if key is None:
            return cast(Array, jax.ShapeDtypeStruct(shape, dtype))
        return initializer(key, shape, dtype)

    return initialize


initialize_xavier = _skip_without_key(nnx.initializers.xavier_uniform())
initialize_zeros = _skip_without_key(nnx.initializers.zeros)
initialize_ones = _skip_without_key(nnx.initializers.ones)
