"""Class-agnostic statistics of how each query cell matches a masked support."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from mmc_jax.layers.linear import einsum_float32

DESCRIPTOR_COUNT = 20
TEMPERATURE = 0.1
EPSILON = 1e-6


def describe_matches(
    query: Float[Array, "n c"], support: Float[Array, "c m"], mask: Float[Array, " m"]
) -> Float[Array, "n descriptor"]:
    """`query` and `support` hold unit vectors. Every descriptor is of order 1."""
    foreground = mask / (mask.max() + EPSILON)
    weights = jnp.stack([foreground, 1 - foreground], axis=1)
    areas = weights.sum(axis=0) + EPSILON
    similarity = einsum_float32("nc,cm->nm", query, support)
    best_foreground = (similarity - 2 * (foreground < 0.5)).max(axis=1).clip(0)
    best_background = (similarity - 2 * (foreground >= 0.5)).max(axis=1).clip(0)
    best_in_query = similarity.max(axis=0)

    # Soft nearest-neighbour votes at the temperature and at half of it. Similarities are at most
    # 1, so one kernel serves every softmax without overflow.
    kernel = jnp.exp((similarity - 1) / TEMPERATURE)
    sharp_kernel = kernel**2
    soft_votes, sharp_votes = (
        einsum_float32("nm,mk->nk", k, weights) for k in (kernel, sharp_kernel)
    )
    # In reverse, each support cell distributes one vote over the query.
    reverse_weights = weights / areas / sharp_kernel.sum(axis=0)[:, None]
    reverse_votes = jnp.log(
        len(query) * einsum_float32("nm,mk->nk", sharp_kernel, reverse_weights) + 0.01
    )
    shares = [votes[:, 0] / votes.sum(axis=1) for votes in (soft_votes, sharp_votes)]

    means = einsum_float32("cm,mk->ck", support, weights / areas)
    mean_norms = jnp.linalg.norm(means, axis=0) + EPSILON
    prototypes = einsum_float32("nc,ck->nk", query, means / mean_norms)
    coverage = einsum_float32("m,mk->k", best_in_query, weights / areas)

    per_cell = [
        *(4 * x - 2 for x in (best_foreground, best_background, *prototypes.T)),
        8 * (best_foreground - best_background),
        8 * (best_foreground - best_foreground.max()),
        8 * (prototypes[:, 0] - prototypes[:, 0].max()),
        (prototypes[:, 0] - prototypes[:, 0].mean()) / (prototypes[:, 0].std() + 0.01),
        *(2 * share - 1 for share in shares),
        *(jnp.log(share + 1e-4) / 3 + 1 for share in shares),
        *(reverse_votes.T / 2),
    ]
    per_pair = [
        *(4 * x - 2 for x in (*coverage, *mean_norms)),
        4 * (means[:, 0] * means[:, 1]).sum() / mean_norms.prod() - 2,
        jnp.log(areas[0] / len(mask) + 1e-3) / 2 + 1.5,
    ]
    return jnp.stack(jnp.broadcast_arrays(*per_cell, *per_pair), axis=-1)
