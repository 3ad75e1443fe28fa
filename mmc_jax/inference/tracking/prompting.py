"""Turning a user's points and boxes into masks with SAM 2.1's decoder."""

import numpy as np
from PIL import Image

from mmc_jax.errors import InputError
from mmc_jax.inference.tracking.sam import SamFrame, SamRunner
from mmc_jax.media.prompts import Prompt
from mmc_jax.media.supports import SupportImage
from mmc_jax.models.sam2.prompt_encoder import PointLabel, Points

INPUT_LENGTH = 1024  # SAM's own, because every later mask depends on this one.
TOKEN_BUCKET_LENGTH = 8  # Padding is exact, and bounds the compiled shapes.


def apply_prompts(runner: SamRunner, support: SupportImage) -> SupportImage:
    """Returns `support` with its prompted objects in `ids`. Smaller ones cover larger ones."""
    image, size = Image.fromarray(support.pixels), support.ids.shape
    frame, masks = SamFrame(runner, 0, size, image, (INPUT_LENGTH, INPUT_LENGTH)), []
    for object_id, prompts in support.prompts.items():
        masks.append((object_id, np.any([_predict_mask(frame, x) for x in prompts], axis=0)))
    ids = support.ids.copy()
    for object_id, mask in sorted(masks, key=lambda pair: -pair[1].sum()):
        ids[mask] = object_id
    for object_id in support.object_ids:
        if not (ids == object_id).any():
            raise InputError(
                f"The points and boxes of {support.name} leave object {object_id} no pixel. Move "
                "them onto separate objects, or add a box."
            )
    return support._replace(ids=ids, prompts={})


def _predict_mask(frame: SamFrame, prompt: Prompt) -> np.ndarray:
    corners = [] if prompt.box is None else [prompt.box[:2], prompt.box[2:]]
    labels = [PointLabel.BOX_TOP_LEFT, PointLabel.BOX_BOTTOM_RIGHT][: len(corners)]
    labels += [PointLabel.FOREGROUND] * len(prompt.points)
    labels += [PointLabel.BACKGROUND] * len(prompt.excluded_points)
    pixels = np.array([*corners, *prompt.points, *prompt.excluded_points])
    padding = 0, -len(labels) % TOKEN_BUCKET_LENGTH
    points = Points(
        np.pad(pixels * INPUT_LENGTH / frame.size[::-1], (padding, (0, 0))).astype(np.float32),  # type: ignore[arg-type]
        np.pad(np.array(labels, np.int32), padding, constant_values=PointLabel.UNUSED),  # type: ignore[arg-type]
    )
    logits = np.asarray(frame.runner.propose_masks(frame.features, points)[0])
    # The first mask is for a prompt that is not ambiguous. Of those that one point may mean, the
    # largest is the whole object more often than the one with the best estimated IoU.
    choice = 0 if len(labels) > 1 else 1 + (logits[1:] > 0).sum(axis=(1, 2)).argmax()
    return frame.upsample_logits(logits[choice])[1] > 0
