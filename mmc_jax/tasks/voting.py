"""Combining the predictions of K supports into one mask."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from mmc_jax.layers.resize import resize_planes

VOTING_RULES = ("peak", "mean")


@partial(jax.jit, static_argnames="rule")
def vote(
    shot_logits: list[Float[Array, "2 h w"]],
    rows: Float[ArrayLike, "height h"],
    columns: Float[ArrayLike, "width w"],
    rule: str = "peak",
) -> Bool[Array, "height width"]:
    """Resizes each shot's logits with `rows` and `columns`, and combines the shots.

    `peak` is HSNet's rule: a pixel needs at least half as many votes as the frame's most voted
    pixel. `mean` needs a mean foreground probability above 0.5. Tied logits are background.
    """

    def add_shot(total: Array, logits: Array) -> tuple[Array, None]:
        margin = resize_planes(logits[1] - logits[0], rows, columns)
        # tanh(margin / 2) is 2 * probability - 1.
        return total + (margin > 0 if rule == "peak" else jnp.tanh(margin / 2)), None

    # A scan holds one shot at the output size, so memory does not grow with K.
    zeros = jnp.zeros((jnp.shape(rows)[0], jnp.shape(columns)[0]))
    total, _ = jax.lax.scan(add_shot, zeros, jnp.stack(shot_logits))
    return 2 * total >= jnp.maximum(total.max(), 1) if rule == "peak" else total > 0


@jax.jit
def compute_mean_margin(
    shot_logits: list[Float[Array, "2 h w"]],
    rows: Float[ArrayLike, "height h"],
    columns: Float[ArrayLike, "width w"],
) -> Float[Array, "height width"]:
    """Returns the foreground logit minus the background logit, averaged over the shots."""
    logits = jnp.stack(shot_logits).mean(axis=0)
    return resize_planes(logits[1] - logits[0], rows, columns)


@jax.jit
def compute_mean_probability(
    shot_logits: list[Float[Array, "2 h w"]],
    rows: Float[ArrayLike, "height h"],
    columns: Float[ArrayLike, "width w"],
) -> Float[Array, "height width"]:
    logits = jnp.stack(shot_logits)
    return resize_planes(jax.nn.sigmoid(logits[:, 1] - logits[:, 0]).mean(axis=0), rows, columns)
