"""Matching a clip's target to one query, and the losses of MUTR and SOC."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

from mmc_jax.layers.linear import einsum_float32
from mmc_jax.layers.resize import create_resize_matrix, resize_planes
from mmc_jax.models.referring.mask_head import MASK_STRIDE
from mmc_jax.models.referring.network import Predictions

FOCAL_ALPHA = 0.25


class LossWeights(NamedTuple):
    matching: Mapping[str, float]
    loss: Mapping[str, float]


_MUTR_WEIGHTS = {"class": 2.0, "box": 5.0, "giou": 2.0, "mask": 2.0, "dice": 5.0}
WEIGHTS = {
    "mutr": LossWeights(_MUTR_WEIGHTS, _MUTR_WEIGHTS),
    "soc": LossWeights(
        _MUTR_WEIGHTS | {"box": 2.0, "mask": 0.0}, _MUTR_WEIGHTS | {"box": 2.0, "contrast": 1.0}
    ),
}


class Target(NamedTuple):
    masks: Float[Array, "t height width"]  # Padded like the input.
    boxes: Float[Array, "t 4"]  # Zero where the frame is not valid.
    is_valid: Bool[Array, " t"]


class ClipLoss(NamedTuple):
    """Each value has one entry per decoder layer."""

    terms: dict[str, Array]  # Unweighted, and not yet divided by `count_frames`.
    costs: Float[Array, "layer q"]
    matches: Array


def count_frames(variant: str, is_valid: Bool[Array, "b t"]) -> Array:
    """Returns the divisor of the terms, summed over the global batch."""
    return jnp.maximum(is_valid.sum() if variant == "mutr" else is_valid.size, 1)


def compute_clip_loss(
    variant: str, predictions: Predictions, target: Target, weights: LossWeights
) -> ClipLoss:
    def compute_layer(layer: Predictions) -> ClipLoss:
        class_logits, boxes, mask_logits, clip_queries, _ = layer
        costs = _compare_queries(variant, *jax.lax.stop_gradient((boxes, mask_logits)), target)
        costs["class"] = _compute_class_costs(class_logits[..., 0], target.is_valid)
        total_costs = jnp.asarray(
            sum(weight * costs[name] for name, weight in weights.matching.items())
        )
        match = total_costs.argmin()

        matched = _compare_queries(
            variant, boxes[:, match, None], mask_logits[:, match, None], target
        )
        frame_count, mask_count = len(boxes), 1 if variant == "mutr" else len(boxes)
        labels = (
            jnp.zeros_like(class_logits).at[:, match, 0].set(target.is_valid.astype(jnp.float32))
        )
        terms = {
            "class": _compute_focal_loss(class_logits, labels).sum(),
            "box": frame_count * matched["box"][0],
            "giou": frame_count * (1 + matched["giou"][0]),
            "mask": mask_count * matched["mask"][0],
            "dice": mask_count * (1 + matched["dice"][0]),
        }
        if predictions.sentence is not None:
            scores = einsum_float32("qc,c->q", clip_queries, predictions.sentence) / len(
                predictions.sentence
            )
            # SOC's divisor counts every frame, so this is a mean over clips.
            terms["contrast"] = -frame_count * jax.nn.log_softmax(scores)[match]
        return ClipLoss(terms, total_costs, match)

    return jax.vmap(compute_layer)(predictions._replace(sentence=None))


def _compute_focal_loss(logits: Array, labels: Array) -> Array:
    probabilities = jax.nn.sigmoid(logits)
    errors = labels * (1 - probabilities) + (1 - labels) * probabilities
    alphas = FOCAL_ALPHA * labels + (1 - FOCAL_ALPHA) * (1 - labels)
    return alphas * errors**2 * optax.sigmoid_binary_cross_entropy(logits, labels)


def _compute_class_costs(logits: Float[Array, "t q"], is_valid: Array) -> Float[Array, " q"]:
    p = jax.nn.sigmoid(logits)
    positive = FOCAL_ALPHA * (1 - p) ** 2 * -jnp.log(p + 1e-8)
    negative = (1 - FOCAL_ALPHA) * p**2 * -jnp.log(1 - p + 1e-8)
    return ((positive - negative) * is_valid[:, None]).sum(axis=0) / jnp.maximum(is_valid.sum(), 1)


def _compare_queries(
    variant: str, boxes: Float[Array, "t q 4"], logits: Float[Array, "t q h w"], target: Target
) -> dict[str, Array]:
    """Returns each query's costs, as means over the frames."""
    # MUTR samples the target and pools the clip. SOC resizes the logits and scores each frame.
    truth, dice_axes = target.masks[:, None], (0, 2, 3) if variant == "mutr" else (2, 3)
    if variant == "mutr":
        truth = truth[..., MASK_STRIDE // 2 :: MASK_STRIDE, MASK_STRIDE // 2 :: MASK_STRIDE]
    else:
        rows, columns = (
            create_resize_matrix(logits.shape[i], truth.shape[i], "half_pixel") for i in (2, 3)
        )
        logits = resize_planes(logits, rows, columns)
    probabilities = jax.nn.sigmoid(logits)
    overlap, total = (
        x.sum(dice_axes, keepdims=True) for x in (probabilities * truth, probabilities + truth)
    )
    return {
        "box": jnp.abs(boxes - target.boxes[:, None]).sum(axis=-1).mean(axis=0),
        "giou": -_compute_giou(boxes, target.boxes[:, None]).mean(axis=0),
        "mask": _compute_focal_loss(logits, truth).mean(axis=(0, 2, 3)),
        "dice": -((2 * overlap + 1) / (total + 1)).mean(axis=(0, 2, 3)),
    }


def _compute_giou(first: Float[Array, "... 4"], second: Float[Array, "... 4"]) -> Array:
    def get_area(sides: Array) -> Array:
        return jnp.maximum(sides[..., 0], 0) * jnp.maximum(sides[..., 1], 0)

    starts, ends = (
        [x[..., :2] + sign * x[..., 2:] / 2 for x in (first, second)] for sign in (-1, 1)
    )
    intersection = get_area(jnp.minimum(*ends) - jnp.maximum(*starts))
    hull = get_area(jnp.maximum(*ends) - jnp.minimum(*starts))
    union = get_area(first[..., 2:]) + get_area(second[..., 2:]) - intersection
    return (intersection + 1e-6) / (union + 1e-6) - (hull - union + 1e-6) / (hull + 1e-6)
