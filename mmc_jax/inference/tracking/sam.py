"""SAM 2.1's compiled operations, and the frames and tracks that they work on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from PIL import Image

from mmc_jax.inference.tracking.regions import WHOLE_FRAME, Region, Span
from mmc_jax.layers.compilation import compile_bound
from mmc_jax.layers.edge_filter import smooth_along_edges
from mmc_jax.layers.resize import Size, create_resize_matrix, resize_planes
from mmc_jax.models.sam2.image_encoder import ImageFeatures
from mmc_jax.models.sam2.memory import Memory, create_memory
from mmc_jax.models.sam2.model import LOGIT_STRIDE, Sam2
from mmc_jax.models.sam2.prompt_encoder import Points
from mmc_jax.tasks.preprocessing import Preprocessing

MAX_LOGIT = 6.0  # Larger magnitudes would outweigh their neighbours when smoothed or resized.


def resize_map(values: np.ndarray, size: Size, region: Region = WHOLE_FRAME) -> np.ndarray:
    """Resizes `region` of a 2D array bilinearly, with antialiasing, to float32."""
    return np.asarray(_resize_image(Image.fromarray(np.asarray(values, np.float32)), size, region))


def _resize_image(image: Image.Image, size: Size, region: Region) -> Image.Image:
    box = region.get_box((image.height, image.width))
    return image.resize(size[::-1], Image.Resampling.BILINEAR, box)


class SamRunner:
    """Each operation handles one object, so the number of objects compiles nothing new."""

    def __init__(self, model: Sam2, dtype: str = "float32") -> None:
        self.encode = compile_bound(_encode, model, dtype)
        self.propose_masks = compile_bound(_propose_masks, model, dtype)
        self.advance = compile_bound(_advance, model, dtype)
        self.start_memory = compile_bound(_start_memory, model, dtype, static_index=3)


@dataclass
class SamFrame:
    """A region of a frame. Its features are computed once, if any object needs them."""

    runner: SamRunner
    index: int
    size: Size  # Of the original frame.
    image: Image.Image  # The whole frame, at any size.
    input_size: Size
    region: Region = WHOLE_FRAME
    on_encoded: Callable[[], object] = lambda: None

    @cached_property
    def canvas(self) -> np.ndarray:
        return np.asarray(_resize_image(self.image, self.input_size, self.region))

    @cached_property
    def features(self) -> ImageFeatures:
        self.on_encoded()
        return self.runner.encode(self.canvas)

    @property
    def logit_size(self) -> Size:
        return self.input_size[0] // LOGIT_STRIDE, self.input_size[1] // LOGIT_STRIDE

    def crop(self, region: Region, input_size: Size) -> "SamFrame":
        return replace(self, region=region, input_size=input_size)

    def create_empty_logits(self) -> np.ndarray:
        return np.full(self.logit_size, -MAX_LOGIT, np.float32)

    def upsample_logits(self, logits: np.ndarray) -> tuple[tuple[slice, ...], np.ndarray]:
        """Returns the region's pixels in the original frame, and `logits` at those pixels.

        Boundaries are moved onto colour edges.
        """
        pixels = tuple(map(Span.get_pixels, self.region, self.size))
        inner = [
            Span(*np.clip((np.array([p.start, p.stop]) / count - span.start) / span.length, 0, 1))
            for p, span, count in zip(pixels, self.region, self.size, strict=True)
        ]
        height, width = (p.stop - p.start for p in pixels)
        return pixels, resize_map(_sharpen(logits, self.canvas), (height, width), Region(*inner))


class Track:
    """One mask, followed from its frame in one direction: 1 for forwards or -1 for backwards."""

    def __init__(
        self, frame: SamFrame, mask: np.ndarray, direction: int, recent_slots: int
    ) -> None:
        """`mask` is boolean, or logits. It covers the whole frame, at any size."""
        self._direction = direction
        margins = mask - np.float32(0.5) if mask.dtype == bool else mask
        canvas_mask = resize_map(margins, frame.input_size, frame.region) > 0
        self.memory = frame.runner.start_memory(
            frame.features, canvas_mask, frame.index, recent_slots
        )

    def predict(self, frame: SamFrame) -> tuple[np.ndarray, Memory]:
        """Returns the logits of the next frame in this track's direction, and the next memory."""
        logits, memory = frame.runner.advance(
            frame.features, self.memory, frame.index, self._direction
        )
        return np.asarray(logits), memory

    def advance(self, frame: SamFrame) -> np.ndarray:
        logits, self.memory = self.predict(frame)
        return logits

    def get_state(self) -> list[np.ndarray]:
        """NumPy's files cannot hold bfloat16."""
        leaves = map(np.asarray, jax.tree.leaves(self.memory))
        return [x.astype(np.float32) if x.dtype == jnp.bfloat16 else x for x in leaves]

    def set_state(self, arrays: list[np.ndarray]) -> None:
        leaves, structure = jax.tree.flatten(self.memory)
        pairs = zip(arrays, leaves, strict=True)
        self.memory = jax.tree.unflatten(structure, [jnp.asarray(x, y.dtype) for x, y in pairs])


def _encode(model: Sam2, canvas: Array) -> ImageFeatures:
    return model.encode_image(Preprocessing().normalize(canvas[None]))


def _propose_masks(model: Sam2, features: ImageFeatures, points: Points) -> tuple[Array, Array]:
    candidates = model.propose_masks(features, jax.tree.map(lambda x: x[None], points))
    return candidates.logits[0].clip(-MAX_LOGIT, MAX_LOGIT), candidates.ious[0]


def _start_memory(
    model: Sam2, features: ImageFeatures, mask: Array, index: Array, recent_slots: int
) -> Memory:
    _, height, width, _ = features.coarse.shape
    memory = create_memory(1, (height, width), recent_slots=recent_slots)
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
