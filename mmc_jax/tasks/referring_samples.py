"""Seeded training samples of a referring dataset: their frames, augmentation and boxes."""

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from mmc_jax.errors import InputError, check_minimum
from mmc_jax.layers.resize import Size
from mmc_jax.models.referring.architecture import MIN_INPUT_LENGTH
from mmc_jax.tasks.catalog import Catalog
from mmc_jax.tasks.expressions import DescribedVideo, Expression, Split
from mmc_jax.tasks.referring_preprocessing import limit_size, normalize_text

SIZE_MULTIPLE = 32
MAX_SIZE_COUNT = 8
MAX_NEIGHBOUR_DISTANCE = 3
MAX_ATTEMPTS = 100  # To find a clip that shows its target.
# A crop's sides are drawn from this range, once the short side has one of these lengths.
CROP_SHORT_SIDES, CROP_RANGE = (400, 500, 600), (384, 600)


class Sample(NamedTuple):
    frames: np.ndarray
    object_ids: list[int]
    text: str
    is_flipped: bool
    crop: tuple[int, ...]  # Top, left, height and width in the source, before the flip.
    size: Size  # After resizing, without padding.
    boxes: np.ndarray  # (time, 4): centre x and y, width and height. Zero if a frame is not valid.
    colors: np.ndarray  # (time, 8), as `adjust_colors` takes them.


def swap_sides(text: str) -> str:
    """Exchanges the words for left and right, but not the letters in "bright" or "upright"."""
    pattern = r"\b(?:(left)|right)(?=(most|wards?)?\b)"
    return re.sub(pattern, lambda match: "right" if match[1] else "left", text)


@dataclass(frozen=True)
class Augmentation:
    short_sides: tuple[int, ...]
    max_side: int
    flip_probability: float
    crop_probability: float
    color_probability: float

    def __post_init__(self) -> None:
        if not 1 <= len(self.short_sides) <= MAX_SIZE_COUNT or not all(
            isinstance(x, int) and MIN_INPUT_LENGTH <= x <= self.max_side for x in self.short_sides
        ):
            raise InputError(
                f"data.short_sides is {self.short_sides}. Use 1 to {MAX_SIZE_COUNT} integers from "
                f"{MIN_INPUT_LENGTH} to data.max_side, which is {self.max_side}."
            )

    def get_padded_size(self, short_side: int) -> Size:
        height, width = (x + -x % SIZE_MULTIPLE for x in (short_side, self.max_side))
        return height, width


@dataclass(frozen=True, eq=False)
class ClipSampler:
    """An epoch has one sample per expression and `clip_length` frames of its video."""

    catalog: Catalog
    split: Split
    clip_length: int
    batch_size: int
    augmentation: Augmentation
    seed: int

    def __post_init__(self) -> None:
        check_minimum("data.clip_length", self.clip_length, 1)
        if not self.split.has_masks or not self.sample_count:
            raise InputError(
                f"The split {self.split.name} has no masks to train on. Choose another train.split."
            )

    @cached_property
    def expressions(self) -> list[tuple[DescribedVideo, Expression]]:
        return [
            (video, x) for video in self.split.videos for x in video.expressions if x.object_ids
        ]

    @cached_property
    def _sample_ends(self) -> np.ndarray:
        counts = (len(self.catalog.get_video_frames(x.video_index)) for x, _ in self.expressions)
        return np.cumsum([0, *(-(-count // self.clip_length) for count in counts)])

    @property
    def sample_count(self) -> int:
        return int(self._sample_ends[-1])

    def draw_short_side(self, step: int) -> int:
        """It is the same on every host, which therefore agree on the step's shapes."""
        return int(
            np.random.default_rng([self.seed, 0, step]).choice(self.augmentation.short_sides)
        )

    def sample(self, step: int, batch_index: int) -> Sample:
        """Depends only on `seed` and the arguments."""
        rng = np.random.default_rng([self.seed, 1, step, batch_index])
        epoch, position = divmod(step * self.batch_size + batch_index, self.sample_count)
        index = _shuffle(self.seed, epoch, self.sample_count)[position]
        for _ in range(MAX_ATTEMPTS):
            if (sample := self._create_sample(rng, index, self.draw_short_side(step))).boxes.any():
                return sample
            index = rng.integers(self.sample_count)
        raise InputError(
            f"None of {MAX_ATTEMPTS} clips of the split {self.split.name} shows its target. Check "
            "the object ids of its expressions."
        )

    def describe_batch(self, step: int) -> str:
        def describe(sample: Sample) -> str:
            frames = ", ".join("/".join(self.catalog.get_frame_key(x)) for x in sample.frames)
            return f"{sample.text!r}: {frames}"

        return "\n".join(f"  {i}. {describe(self.sample(step, i))}" for i in range(self.batch_size))

    def _create_sample(self, rng: np.random.Generator, index: int, short_side: int) -> Sample:
        expression_index = np.searchsorted(self._sample_ends, index, "right") - 1
        (video, expression), settings = self.expressions[expression_index], self.augmentation
        frame_ids = self.catalog.get_video_frames(video.video_index)
        anchor = (index - self._sample_ends[expression_index]) * self.clip_length
        frames = frame_ids.start + draw_clip(rng, anchor, len(frame_ids), self.clip_length)
        is_flipped, text = rng.random() < settings.flip_probability, normalize_text(expression.text)
        crop = 0, 0, *self.catalog.get_frame_size(frames[0])
        if rng.random() < settings.crop_probability:
            crop = _draw_crop(rng, crop[2:])
        size = limit_size(crop[2:], short_side, settings.max_side)
        if size[0] > (limit := settings.get_padded_size(short_side)[0]):  # A portrait clip.
            size = limit, max(limit * size[1] // size[0], 1)
        size = size[0], min(size[1], settings.max_side)
        boxes = np.array([self._find_box(frame, expression.object_ids, crop) for frame in frames])
        if is_flipped:
            boxes[:, 0], text = (1 - boxes[:, 0]) * boxes.any(axis=1), swap_sides(text)
        colors = np.array([_draw_colors(rng, settings.color_probability) for _ in frames])
        return Sample(frames, expression.object_ids, text, is_flipped, crop, size, boxes, colors)

    def _find_box(self, frame: int, object_ids: list[int], crop: tuple[int, ...]) -> np.ndarray:
        """The union's box is clipped to the crop, and not measured again inside it."""
        corners = self.catalog.get_boxes(frame, object_ids).reshape(-1, 2, 2)
        if not len(corners):
            return np.zeros(4)
        origin, lengths = np.array(crop[1::-1]), np.array(crop[:1:-1])
        start, end = np.clip(
            (np.array([corners[:, 0].min(0), corners[:, 1].max(0)]) - origin) / lengths, 0, 1
        )
        return np.concatenate([(start + end) / 2, end - start]) * (end > start).all()


def draw_clip(rng: np.random.Generator, anchor: int, frame_count: int, length: int) -> np.ndarray:
    """Returns `anchor`, a neighbour on each side, and frames from the rest of the video, sorted."""
    distances = rng.integers(1, MAX_NEIGHBOUR_DISTANCE + 1, 2)
    local = np.clip(
        [anchor, anchor - distances[0], anchor + distances[1]][:length], 0, frame_count - 1
    )
    count, candidates = length - len(local), np.r_[: local.min(), local.max() : frame_count]
    if len(candidates) <= count:
        candidates = np.arange(frame_count)
    return np.sort([*local, *rng.choice(candidates, count, replace=len(candidates) < count)])


@lru_cache(maxsize=2)
def _shuffle(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, 2, epoch]).permutation(count)


def _draw_crop(rng: np.random.Generator, size: Size) -> tuple[int, int, int, int]:
    scale = min(size) / rng.choice(CROP_SHORT_SIDES)
    height, width = (
        max(round(scale * rng.uniform(CROP_RANGE[0], min(CROP_RANGE[1], x / scale))), 1)
        for x in size
    )
    return (
        int(rng.integers(size[0] - height + 1)),
        int(rng.integers(size[1] - width + 1)),
        height,
        width,
    )


def _draw_colors(rng: np.random.Generator, probability: float) -> list[float]:
    """Returns brightness, early contrast, saturation, hue, late contrast and the channel order."""

    def draw(neutral: float, radius: float) -> float:
        return neutral + rng.uniform(-radius, radius) * (rng.random() < probability)

    early, late = rng.permutation([draw(1, 0.5), 1])
    order = rng.permutation(3) if rng.random() < probability else range(3)
    return [draw(0, 32), early, draw(1, 0.5), draw(0, 18 / 360), late, *order]
