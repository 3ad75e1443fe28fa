"""SAM 2.1's compiled operations, and the frames and tracks that they work on."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from PIL import Image

from mmc_jax.layers.compilation import compile_bound
from mmc_jax.layers.edge_filter import smooth_along_edges
from mmc_jax.layers.resize import Size, create_resize_matrix, resize_planes
from mmc_jax.models.sam2.image_encoder import ImageFeatures
from mmc_jax.models.sam2.memory import Memory, create_memory
from mmc_jax.models.sam2.model import LOGIT_STRIDE, Sam2
from mmc_jax.models.sam2.prompt_encoder import Points
from mmc_jax.tasks.preprocessing import Preprocessing

MAX_LOGIT = 6.0  # Larger magnitudes would outweigh their neighbours when smoothed or resized.


def resize_map(values: np.ndarray, size: Size) -> np.ndarray:
    """Resizes a 2D array bilinearly, with antialiasing, to float32."""
    image = Image.fromarray(np.asarray(values, np.float32))
    return np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR))


class SamRunner:
    """Each operation handles one object, so the number of objects compiles nothing new."""

    def __init__(self, model: Sam2) -> None:
        self.encode = compile_bound(_encode, model)
        self.propose_masks = compile_bound(_propose_masks, model)
        self.add_prompt = compile_bound(_add_prompt, model)
        self.advance = compile_bound(_advance, model)


@dataclass
class SamFrame:
    """A frame at SAM's input size. Its features are computed once, if any object needs them."""

    runner: SamRunner
    index: int
    size: Size  # Of the original frame.
    canvas: np.ndarray
    on_encoded: Callable[[], object] = lambda: None

    @cached_property
    def features(self) -> ImageFeatures:
        self.on_encoded()
        return self.runner.encode(self.canvas)

    @property
    def logit_size(self) -> Size:
        return self.canvas.shape[0] // LOGIT_STRIDE, self.canvas.shape[1] // LOGIT_STRIDE

    def create_empty_logits(self) -> np.ndarray:
        return np.full(self.logit_size, -MAX_LOGIT, np.float32)

    def upsample_logits(self, logits: np.ndarray) -> np.ndarray:
        """Returns `logits` at the original size, with boundaries moved onto colour edges."""
        return resize_map(_sharpen(logits, self.canvas), self.size)


class Track:
    """One mask, followed from its frame in one direction: 1 for forwards or -1 for backwards."""

    def __init__(
        self, frame: SamFrame, mask: np.ndarray, direction: int, recent_slots: int
    ) -> None:
        """`mask` is boolean, or logits, at any size."""
        self._direction = direction
        margins = mask - 0.5 if mask.dtype == bool else mask
        canvas_mask = resize_map(margins, frame.canvas.shape[:2]) > 0
        _, height, width, _ = frame.features.coarse.shape
        memory = create_memory(1, (height, width), recent_slots=recent_slots)
        self._memory = frame.runner.add_prompt(frame.features, memory, canvas_mask, frame.index)

    def advance(self, frame: SamFrame) -> np.ndarray:
        """Returns the logits of the next frame in this track's direction."""
        logits, self._memory = frame.runner.advance(
            frame.features, self._memory, frame.index, self._direction
        )
        return np.asarray(logits)


def _encode(model: Sam2, canvas: Array) -> ImageFeatures:
    return model.encode_image(Preprocessing().normalize(canvas[None]))


def _propose_masks(model: Sam2, features: ImageFeatures, points: Points) -> tuple[Array, Array]:
    candidates = model.propose_masks(features, jax.tree.map(lambda x: x[None], points))
    return candidates.logits[0].clip(-MAX_LOGIT, MAX_LOGIT), candidates.ious[0]


def _add_prompt(
    model: Sam2, features: ImageFeatures, memory: Memory, mask: Array, index: Array
) -> Memory:
    return memory.add_prompted_frame(model.predict_from_mask(features, mask[None]).entry, index)


def _advance(
    model: Sam2, features: ImageFeatures, memory: Memory, index: Array, direction: Array
) -> tuple[Array, Memory]:
    prediction = model.predict_from_memory(features, memory, index, direction)
    logits = prediction.logits[0].clip(-MAX_LOGIT, MAX_LOGIT)
    return logits, memory.add_tracked_frame(prediction.entry, index)


@jax.jit
def _sharpen(logits: Array, canvas: Array) -> Array:
    rows, columns = (create_resize_matrix(n, LOGIT_STRIDE * n, "half_pixel") for n in logits.shape)
    return smooth_along_edges(
        resize_planes(logits, rows, columns), canvas.astype(jnp.float32) / 255
    )
