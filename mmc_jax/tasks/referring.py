"""The training objective of MUTR and SOC."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from mmc_jax.layers.dropout import DropoutKeys
from mmc_jax.media.drawing import arrange_grid, draw_masks
from mmc_jax.models.referring.extent import Extent
from mmc_jax.models.referring.mask_head import MASK_STRIDE
from mmc_jax.models.referring.network import ReferringNetwork
from mmc_jax.models.referring.variants import TRAINABLE
from mmc_jax.tasks.referring_loss import WEIGHTS, Target, compute_clip_loss, count_frames
from mmc_jax.tasks.referring_preprocessing import normalize_frames
from mmc_jax.tasks.task import Batch, StepOutputs, compute_mean_j


@dataclass(frozen=True)
class ReferringTask:
    """A batch holds uint8 `frames` (b, t, h, w, 3) and `masks` (b, t, h, w), their unpadded `sizes`
    (b, 2), `boxes` (b, t, 4) that are zero where a frame is not valid, and `token_ids` (b, n).
    """

    variant: str
    trainable = TRAINABLE

    def annotate_batch(self, batch: Batch) -> Batch:
        """Every term is divided by a count over the global batch, however that is split later."""
        is_valid = batch["boxes"].any(axis=-1)
        divisor = count_frames(self.variant, is_valid) / len(is_valid)
        return {**batch, "divisors": jnp.full(len(is_valid), divisor)}

    def compute_loss(
        self, model: ReferringNetwork, batch: Batch, dropout: DropoutKeys
    ) -> tuple[Array, StepOutputs]:
        terms, predictions = self.compute_terms(model, batch, dropout)
        terms = {name: (x / batch["divisors"]).mean() for name, x in terms.items()}
        loss = jnp.asarray(
            sum(weight * terms[name] for name, weight in WEIGHTS[self.variant].loss.items())
        )
        truth = batch["masks"][
            ..., MASK_STRIDE // 2 :: MASK_STRIDE, MASK_STRIDE // 2 :: MASK_STRIDE
        ]
        metrics = {f"{name}_loss": x for name, x in terms.items()}
        return loss, StepOutputs(
            metrics | {"mean_j": compute_mean_j(predictions, truth > 0)}, predictions
        )

    def compute_terms(
        self, model: ReferringNetwork, batch: Batch, dropout: DropoutKeys
    ) -> tuple[dict[str, Array], Array]:
        """Returns each clip's undivided terms, summed over layers, and its most probable mask."""

        def compute_clip(clip: Batch, key: Array) -> tuple[dict[str, Array], Array]:
            extent = Extent.create(clip["masks"].shape[1:], clip["sizes"])
            frames = normalize_frames(clip["frames"]) * extent.mask.reshape(*extent.size, 1)
            predictions = model.predict_for_training(
                frames, clip["token_ids"], extent, DropoutKeys(key[None])
            )
            target = Target(
                clip["masks"].astype(jnp.float32), clip["boxes"], clip["boxes"].any(axis=-1)
            )
            terms = compute_clip_loss(
                self.variant, predictions, target, WEIGHTS[self.variant]
            ).terms
            query = predictions.class_logits[-1].mean(axis=0).max(axis=-1).argmax()
            return jax.tree.map(jnp.sum, terms), predictions.mask_logits[-1, :, query] > 0

        return jax.vmap(compute_clip)(batch, dropout.draw_keys())

    def render_predictions(self, example: Batch, predictions: np.ndarray) -> np.ndarray:
        """The top row shows the true masks and the bottom row the predicted ones."""
        predicted = predictions.repeat(MASK_STRIDE, axis=1).repeat(MASK_STRIDE, axis=2)
        rows = [
            [*map(draw_masks, example["frames"], x.astype(np.uint8))]
            for x in (example["masks"], predicted)
        ]
        return arrange_grid(rows)
