"""Dropout whose masks depend on each example's own key, and not on the rest of its batch."""

import math
from itertools import count

import jax
import jax.numpy as jnp
from jaxtyping import Array, Key


class DropoutKeys:
    """One key per example. Every draw uses a new stream of it."""

    def __init__(self, keys: Key[Array, " b"]) -> None:
        self.keys = keys
        self._stream_indices = count()

    def draw_keys(self) -> Key[Array, " b"]:
        """Returns the keys of a new stream, for a function that is traced on its own."""
        return jax.vmap(jax.random.fold_in, (0, None))(self.keys, next(self._stream_indices))

    def draw_mask(self, shape: tuple[int, ...], probability: float) -> Array:
        """The first axis of `shape` holds each example's rows in turn."""
        size = math.prod(shape) // len(self.keys)
        masks = jax.vmap(lambda key: jax.random.bernoulli(key, probability, (size,)))(
            self.draw_keys()
        )
        return masks.reshape(shape)


def apply_dropout(x: Array, rate: float, dropout: DropoutKeys | None) -> Array:
    """Returns `x` if `dropout` is None."""
    if dropout is None or rate == 0:
        return x
    return jnp.where(dropout.draw_mask(x.shape, 1 - rate), x / (1 - rate), 0)
