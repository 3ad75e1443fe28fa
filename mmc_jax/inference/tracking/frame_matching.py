"""Recognising which supports are frames of the video itself, from their pixels."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from mmc_jax.errors import IncompleteResult
from mmc_jax.media.masks import VOID
from mmc_jax.media.supports import SupportImage

if TYPE_CHECKING:
    from mmc_jax.media.video import Video

PROBE_LENGTH = 8
PROBE_CELL_SAMPLES = 256
THUMBNAIL_LENGTH = 48
OBJECT_THUMBNAIL_LENGTH = 12
MIN_CELL_PIXELS = 4  # Smaller thumbnail cells would show compression noise.
MAX_ASPECT_RATIO_ERROR = 0.03
# In 8-bit levels of the worst thumbnail cell.
MAX_COLOR_SHIFT = 48  # Before colours are aligned. Tools differ in YUV matrix and range.
MAX_ERROR = 14
MAX_DECODING_ERROR = 1  # Between two readings of the same video frame.
_LUMA = np.array([0.299, 0.587, 0.114])

# The fractional rows and columns that a probe samples. They are random, so no pattern aliases.
_PROBE_POSITIONS = (
    np.indices([PROBE_LENGTH] * 2).reshape(2, -1, 1)
    + np.random.default_rng(0).random((2, PROBE_LENGTH**2, PROBE_CELL_SAMPLES))
) / PROBE_LENGTH

type Box = tuple[float, float, float, float]  # Left, top, right and bottom, as fractions.


class Match(NamedTuple):
    frame_index: int
    mean_error: float


class _Fingerprint:
    """Thumbnails of a support: the whole image, and a finer one of its objects.

    Another recording of a fixed camera differs only locally, so the worst cell decides.
    """

    def __init__(self, support: SupportImage) -> None:
        image = Image.fromarray(support.pixels)
        self.aspect_ratio = image.width / image.height
        self.probe = _create_probe(support.pixels)
        self.max_probe_shift = MAX_DECODING_ERROR if support.origin == "video" else MAX_COLOR_SHIFT
        self.whole = _create_thumbnail(image)
        ids = np.where(support.ids == VOID, 0, support.ids)
        self.boxes = [_pad_box(spans, image) for spans in ndimage.find_objects(ids) if spans]
        self.objects = [_create_thumbnail(image, box) for box in self.boxes]

    def may_match(self, aspect_ratio: float, probe: np.ndarray) -> bool:
        return (
            abs(math.log(aspect_ratio / self.aspect_ratio)) < MAX_ASPECT_RATIO_ERROR
            and np.abs(probe - self.probe).max() <= self.max_probe_shift
        )

    def compare(self, image: Image.Image, whole: np.ndarray) -> tuple[float, bool]:
        """Returns the mean error, and whether the frame is this image."""
        shift = np.abs(whole - self.whole)
        if shift.max() > MAX_COLOR_SHIFT:
            return MAX_ERROR + float(shift.mean()), False
        actual = np.concatenate([whole, *(_create_thumbnail(image, box) for box in self.boxes)])
        difference = np.concatenate([self.whole, *self.objects]) - actual
        basis = np.column_stack([actual - actual.mean(axis=0), np.full(len(actual), 128)])
        # The ridge term keeps a nearly uniform image from explaining everything by colour shifts.
        gram = basis.T @ basis + 16 * len(basis) * np.eye(4)
        residual = difference - basis @ np.linalg.solve(gram, basis.T @ difference)
        # Lossy formats store colour at a lower resolution than brightness.
        errors = np.maximum(np.abs(residual @ _LUMA), np.abs(residual).max(axis=1) / 3)
        is_same = errors.max() <= MAX_ERROR and np.abs(difference).max() <= MAX_COLOR_SHIFT
        return float(errors.mean()), bool(is_same)


class FrameMatcher:
    """Keeps each support's closest frame so far. With `force`, however much it differs."""

    def __init__(self, supports: Sequence[SupportImage], force: bool) -> None:
        self.matches: dict[int, Match] = {}  # By support index.
        self._force = force
        self._candidates = {
            index: _Fingerprint(x) for index, x in enumerate(supports) if x.origin != "other"
        }

    @property
    def is_finished(self) -> bool:
        """Whether every support has been found exactly, so that no later frame can be closer."""
        return not self._candidates

    def add_frame(self, frame_index: int, pixels: np.ndarray) -> None:
        summary = pixels.shape[1] / pixels.shape[0], _create_probe(pixels)
        candidates = {
            i: x for i, x in self._candidates.items() if self._force or x.may_match(*summary)
        }
        if not candidates:
            return
        image = Image.fromarray(pixels)
        whole = _create_thumbnail(image)
        for index, fingerprint in candidates.items():
            error, is_same = fingerprint.compare(image, whole)
            is_closer = index not in self.matches or error < self.matches[index].mean_error
            if is_closer and (is_same or self._force):
                self.matches[index] = Match(frame_index, error)
                if error < 1e-6:
                    del self._candidates[index]


def include_masked_frames(
    video: "Video", supports: list[SupportImage], force: bool
) -> tuple["Video", list[SupportImage]]:
    """Adds the frames that `supports` show, which `fps` may omit, and marks the other supports."""
    matcher = FrameMatcher(supports, force)
    with suppress(IncompleteResult):  # It is raised again after the last result.
        for frame in type(video)(video.path, video.start, video.end):
            matcher.add_frame(frame.source_index, frame.pixels)
            if matcher.is_finished:
                break
    return video.include_frames(match.frame_index for match in matcher.matches.values()), [
        x._replace(origin="other") if index not in matcher.matches and x.origin == "unknown" else x
        for index, x in enumerate(supports)
    ]


def _create_probe(pixels: np.ndarray) -> np.ndarray:
    """Estimates a coarse thumbnail, in a time that does not depend on the frame's size."""
    rows, columns = (_PROBE_POSITIONS * np.reshape(pixels.shape[:2], (2, 1, 1))).astype(int)
    return pixels[rows, columns].mean(axis=1, dtype=np.float32)


def _create_thumbnail(image: Image.Image, box: Box | None = None) -> np.ndarray:
    """Returns one RGB row per cell."""
    length = THUMBNAIL_LENGTH if box is None else OBJECT_THUMBNAIL_LENGTH
    left, top, right, bottom = np.multiply(box or (0, 0, 1, 1), image.size * 2)
    thumbnail = image.resize(
        (length, length), Image.Resampling.BILINEAR, (left, top, right, bottom)
    )
    return np.asarray(thumbnail, np.float64).reshape(-1, 3)


def _pad_box(spans: tuple[slice, ...], image: Image.Image) -> Box:
    def pad_span(span: slice, limit: int) -> tuple[float, float]:
        radius = max(span.stop - span.start, OBJECT_THUMBNAIL_LENGTH * MIN_CELL_PIXELS) / 2
        center = (span.start + span.stop) / 2
        return max(center - radius, 0) / limit, min(center + radius, limit) / limit

    (top, bottom), (left, right) = pad_span(spans[0], image.height), pad_span(spans[1], image.width)
    return left, top, right, bottom
