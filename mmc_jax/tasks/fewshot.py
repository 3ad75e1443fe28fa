"""The few-shot training objective."""

from dataclasses import dataclass

import jax
import numpy as np
import optax
from einops import rearrange, repeat
from jaxtyping import Array

from mmc_jax.layers.dropout import DropoutKeys
from mmc_jax.layers.resize import create_aligned_matrices, resize_planes
from mmc_jax.media.drawing import arrange_grid, draw_masks
from mmc_jax.models.factory import TRAINABLE, AnyFewShotModel
from mmc_jax.tasks.preprocessing import Preprocessing
from mmc_jax.tasks.task import Batch, StepOutputs, compute_mean_j


@dataclass(frozen=True)
class FewShotTask:
    """Cross-entropy at the canvas size. Each of the K supports is a separate prediction.

    A batch holds `query_images` (b, t, h, w, 3), `query_masks` (b, t, h, w), `support_images`
    (b, k, h, w, 3) and `support_masks` (b, k, h, w). Images are in [0, 255]. With a dynamic
    stream, each is a window (time, h, w, 3), and its mask belongs to the first frame. A batch may
    also hold the frozen features, as `query_features` and `support_features`.
    """

    preprocessing: Preprocessing
    dice_weight: float = 0.0  # Of a soft Dice loss, which gives small objects equal weight.
    trainable = TRAINABLE

    def annotate_batch(self, batch: Batch) -> Batch:
        return batch

    def compute_loss(
        self, model: AnyFewShotModel, batch: Batch, dropout: DropoutKeys
    ) -> tuple[Array, StepOutputs]:
        shot_count = batch["support_images"].shape[1]
        query, support_features = (
            batch.get(f"{role}_features")
            or model.encode(self.preprocessing.normalize(batch[f"{role}_images"]))
            for role in ("query", "support")
        )
        query, truth = jax.tree.map(
            lambda x: repeat(x, "b ... -> (b k) ...", k=shot_count),
            (query, batch["query_masks"] > 0),
        )
        support_features, masks = jax.tree.map(
            lambda x: rearrange(x, "b k ... -> (b k) ..."),
            (support_features, batch["support_masks"]),
        )
        support = model.create_support(support_features, masks)

        logits = model.decode(model.compare(query, support), dropout)
        # Two-class softmax cross-entropy depends only on the difference of the logits.
        margin = logits[:, :, 1] - logits[:, :, 0]
        margin = resize_planes(
            margin, *create_aligned_matrices(margin.shape[-2:], truth.shape[-2:])
        )
        loss = optax.sigmoid_binary_cross_entropy(margin, truth).mean()
        if self.dice_weight:
            loss += self.dice_weight * _compute_dice_loss(jax.nn.sigmoid(margin), truth)

        predicted = margin > 0
        first_shot = rearrange(predicted, "(b k) ... -> b k ...", k=shot_count)[:, 0]
        return loss, StepOutputs({"mean_j": compute_mean_j(predicted, truth)}, first_shot)

    def render_predictions(self, example: Batch, predictions: np.ndarray) -> np.ndarray:
        """The top row shows the true query masks and the bottom row the predicted ones.

        Each row starts with the first support.
        """
        query_images, support_images = (
            images[:, 0] if images.ndim == 5 else images
            for images in (example["query_images"], example["support_images"])
        )
        support = draw_masks(support_images[0], example["support_masks"][0])
        rows = [
            [support, *map(draw_masks, query_images, masks.astype(np.uint8))]
            for masks in (example["query_masks"], predictions)
        ]
        return arrange_grid(rows)


def _compute_dice_loss(probabilities: Array, truth: Array) -> Array:
    # The smoothing term, 0.2% of the image, gives a frame without the class a gradient too.
    smoothing = 0.002
    overlap, total = (x.mean(axis=(-2, -1)) for x in (probabilities * truth, probabilities + truth))
    return (1 - (2 * overlap + smoothing) / (total + smoothing)).mean()
