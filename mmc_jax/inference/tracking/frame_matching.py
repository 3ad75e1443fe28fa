"""Recognising which supports are frames of the video itself, from their pixels."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from mmc_jax.media.masks import VOID
from mmc_jax.media.supports import SupportImage

THUMBNAIL_LENGTH = 48
OBJECT_THUMBNAIL_LENGTH = 12
MIN_CELL_PIXELS = 4  # Smaller thumbnail cells would show compression noise.
MAX_ASPECT_RATIO_ERROR = 0.03
# In 8-bit levels of the worst thumbnail cell.
MAX_COLOR_SHIFT = 48  # Before colours are aligned. Tools differ in YUV matrix and range.
MAX_ERROR = 14
_LUMA = np.array([0.299, 0.587, 0.114])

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
        self.whole = _create_thumbnail(image)
        ids = np.where(support.ids == VOID, 0, support.ids)
        self.boxes = [_pad_box(spans, image) for spans in ndimage.find_objects(ids) if spans]
        self.objects = [_create_thumbnail(image, box) for box in self.boxes]

    def fits(self, image: Image.Image) -> bool:
        return (
            abs(math.log(image.width / image.height / self.aspect_ratio)) < MAX_ASPECT_RATIO_ERROR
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
        self._candidates = {index: _Fingerprint(support) for index, support in enumerate(supports)}

    @property
    def is_finished(self) -> bool:
        """Whether every support has been found exactly, so that no later frame can be closer."""
        return not self._candidates

    def add_frame(self, frame_index: int, pixels: np.ndarray) -> None:
        image = Image.fromarray(pixels)
        candidates = {i: x for i, x in self._candidates.items() if self._force or x.fits(image)}
        if not candidates:
            return
        whole = _create_thumbnail(image)
        for index, fingerprint in candidates.items():
            error, is_same = fingerprint.compare(image, whole)
            is_closer = index not in self.matches or error < self.matches[index].mean_error
            if is_closer and (is_same or self._force):
                self.matches[index] = Match(frame_index, error)
                if error < 1e-6:
                    del self._candidates[index]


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
