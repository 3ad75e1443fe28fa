"""The mapping of frames and sentences to a referring network's inputs."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Array, ArrayLike
from PIL import Image

from mmc_jax.errors import InputError
from mmc_jax.layers.resize import Size
from mmc_jax.models.referring.architecture import MIN_INPUT_LENGTH
from mmc_jax.tasks.preprocessing import Preprocessing

MAX_INPUT_LENGTH = 4096


def limit_size(size: Size, short_side: int, max_side: int) -> Size:
    """Scales the shorter side to `short_side`, or less if the longer would exceed `max_side`."""
    short, long = sorted(size)
    if max_side and long / short * short_side > max_side:
        short_side = max(round(max_side * short / long), 1)
    long_side = short_side * long // short
    return (short_side, long_side) if size[0] <= size[1] else (long_side, short_side)


@dataclass(frozen=True)
class ReferringPreprocessing:
    short_side: int = 360
    max_side: int = 0  # 0 means no limit.
    normalize_text: bool = True

    def __post_init__(self) -> None:
        if (
            not MIN_INPUT_LENGTH <= self.short_side <= MAX_INPUT_LENGTH
            or 0 != self.max_side < self.short_side
        ):
            raise InputError(
                f"eval.short_side is {self.short_side} and eval.max_side {self.max_side}. Use a "
                f"short side from {MIN_INPUT_LENGTH} to {MAX_INPUT_LENGTH}, and a limit of 0 or "
                "more than that."
            )

    def get_input_size(self, frame_size: Size) -> Size:
        size = limit_size(frame_size, self.short_side, self.max_side)
        if min(size) < MIN_INPUT_LENGTH or max(size) > MAX_INPUT_LENGTH:
            raise InputError(
                f"A frame of {frame_size[1]}x{frame_size[0]} pixels gives an input of {size[1]}x"
                f"{size[0]}, but each side must be {MIN_INPUT_LENGTH} to {MAX_INPUT_LENGTH}. Crop "
                "the video."
            )
        return size

    def prepare_text(self, sentence: str) -> str:
        return normalize_text(sentence) if self.normalize_text else sentence


def normalize_text(sentence: str) -> str:
    return " ".join(sentence.lower().split())


def resize_frame(pixels: np.ndarray, size: Size) -> np.ndarray:
    return np.asarray(Image.fromarray(pixels).resize(size[::-1], Image.Resampling.BILINEAR))


def normalize_frames(frames: ArrayLike) -> Array:
    return Preprocessing().normalize(frames)
