"""The mapping between a frame and the model's fixed-size input, called the canvas."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike
from PIL import Image

from mmc_jax.errors import InputError, check_choice
from mmc_jax.layers.resize import (
    Size,
    compute_interpolation,
    create_aligned_matrices,
    create_resize_matrix,
    resize_on_host,
)
from mmc_jax.models.backbones import IMAGENET_MEAN, IMAGENET_STD

MIN_CANVAS_LENGTH = 32
MAX_CANVAS_LENGTH = 1280


class Box(NamedTuple):
    """The region of the canvas that a resized frame occupies."""

    top: int
    left: int
    height: int
    width: int


@dataclass(frozen=True)
class Preprocessing:
    """`letterbox` is DANet's resize: it keeps the aspect ratio and does not antialias.

    `stretch` is HSNet's: it fills the canvas with Pillow's antialiased bilinear filter.
    """

    image_size: Size = (241, 425)
    resize_mode: str = "letterbox"
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD

    def __post_init__(self) -> None:
        for name in ("image_size", "mean", "std"):  # JSON stores lists.
            object.__setattr__(self, name, tuple(getattr(self, name)))
        check_choice("data.resize_mode", self.resize_mode, ("letterbox", "stretch"))
        if len(self.image_size) != 2 or not all(
            isinstance(length, int) and MIN_CANVAS_LENGTH <= length <= MAX_CANVAS_LENGTH
            for length in self.image_size
        ):
            raise InputError(
                f"data.image_size is {self.image_size}. Use (height, width), two integers from "
                f"{MIN_CANVAS_LENGTH} to {MAX_CANVAS_LENGTH}."
            )

    def get_box(self, frame_size: Size) -> Box:
        canvas_height, canvas_width = self.image_size
        if self.resize_mode == "stretch":
            return Box(0, 0, canvas_height, canvas_width)
        ratio = min(canvas_height / frame_size[0], canvas_width / frame_size[1])
        height, width = (max(int(ratio * length), 1) for length in frame_size)
        return Box((canvas_height - height) // 2, (canvas_width - width) // 2, height, width)

    def resize_image(self, image: np.ndarray) -> np.ndarray:
        """Returns the float32 canvas, in [0, 255], of a uint8 RGB image or window of images."""
        if image.ndim == 4:
            return np.stack([self.resize_image(frame) for frame in image])
        box = self.get_box(image.shape[:2])
        if self.resize_mode == "stretch":
            resized = Image.fromarray(image).resize(
                self.image_size[::-1], Image.Resampling.BILINEAR
            )
            return np.asarray(resized, np.float32)
        return self._pad(resize_on_host(image, box[2:]), box)

    def resize_mask(self, mask: np.ndarray, *, erode: bool = False) -> np.ndarray:
        """Returns the canvas of a mask, sampled at the nearest pixel.

        `erode` reproduces DANet for a boolean mask: resize bilinearly, keep values of exactly 1.
        """
        box = self.get_box(mask.shape[:2])
        if erode:
            return self._pad(resize_on_host(~mask, box[2:]) == 0, box)
        for axis, length in enumerate((box.height, box.width)):
            if self.resize_mode == "stretch":
                indices = compute_interpolation(mask.shape[axis], length, "nearest").lower
            else:
                indices = (2 * np.arange(length) + 1) * mask.shape[axis] // (2 * length)
            mask = mask.take(indices, axis)
        return self._pad(mask, box)

    def normalize(self, canvas: ArrayLike) -> Array:
        mean, std = (255 * np.array(values) for values in (self.mean, self.std))
        return (jnp.asarray(canvas, jnp.float32) - mean) / std

    def create_output_matrices(
        self, logit_size: Size, frame_size: Size
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the row and column matrices that resize the head's logits to the frame."""
        if self.resize_mode == "stretch":
            return create_aligned_matrices(logit_size, frame_size)
        top, left, height, width = self.get_box(frame_size)
        rows, columns = create_aligned_matrices(logit_size, self.image_size)
        return (
            create_resize_matrix(height, frame_size[0], "half_pixel") @ rows[top : top + height],
            create_resize_matrix(width, frame_size[1], "half_pixel") @ columns[left : left + width],
        )

    def _pad(self, resized: np.ndarray, box: Box) -> np.ndarray:
        canvas = np.zeros((*self.image_size, *resized.shape[2:]), resized.dtype)
        canvas[box.top : box.top + box.height, box.left : box.left + box.width] = resized
        return canvas
