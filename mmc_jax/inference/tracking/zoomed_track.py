"""Tracking one object in a crop that follows it, which gives a small input more detail."""

import numpy as np

from mmc_jax.inference.tracking.regions import EPSILON, WHOLE_FRAME, Region, Span, find_bounds
from mmc_jax.inference.tracking.sam import SamFrame, Track
from mmc_jax.layers.resize import Size

MAX_ZOOM = 2.5
CROP_MARGIN = 1.8  # The crop's sides, as multiples of the object's.
MAX_CROP_ASPECT_RATIO = 1.8
MIN_CROP_PIXELS = 2  # A shorter side could hold no whole pixel.
# A side shrinks at most by this factor per frame, so a briefly hidden part stays inside.
MIN_SHRINK_FACTOR = 0.9
EDGE_SHARE = 0.02  # A mask this close to the crop's edge may continue beyond it.


class ZoomedTrack:
    """A frame in whose crop the object is missing or cut off is tracked again, whole."""

    def __init__(
        self, frame: SamFrame, mask: np.ndarray, direction: int, recent_slots: int, length: int
    ) -> None:
        """`mask` is boolean and covers the whole frame. Crops are resized to `length` squared."""
        self._input_size = length, length
        self._crop = _choose_crop(find_bounds(mask), frame.size, None)
        self._track = Track(frame.crop(self._crop, self._input_size), mask, direction, recent_slots)

    def advance(self, frame: SamFrame) -> tuple[SamFrame, np.ndarray]:
        """Returns the view of `frame` that was tracked, and its logits."""
        view = frame.crop(self._crop, self._input_size)
        logits, memory = self._track.predict(view)
        if self._crop != WHOLE_FRAME and not _contains(self._crop, logits > 0):
            view = frame.crop(WHOLE_FRAME, self._input_size)
            logits, memory = self._track.predict(view)
        self._track.memory = memory
        self._crop = _choose_crop(find_bounds(logits > 0, view.region), frame.size, self._crop)
        return view, logits

    def get_state(self) -> list[np.ndarray]:
        return [np.array(self._crop), *self._track.get_state()]

    def set_state(self, arrays: list[np.ndarray]) -> None:
        self._crop = Region.from_array(arrays[0])
        self._track.set_state(arrays[1:])


def _choose_crop(bounds: Region | None, size: Size, previous: Region | None) -> Region:
    if bounds is None:
        return WHOLE_FRAME
    sides = CROP_MARGIN * np.multiply([span.length for span in bounds], size)
    if previous is not None:
        previous_sides = np.multiply([span.length for span in previous], size)
        sides = np.maximum(sides, MIN_SHRINK_FACTOR * previous_sides)
    sides = np.clip(sides, max(max(size) / MAX_ZOOM, MIN_CROP_PIXELS), max(size))
    sides = np.maximum(sides, sides.max() / MAX_CROP_ASPECT_RATIO)
    return Region(*map(Span.resize, bounds, (sides / size).tolist()))


def _contains(crop: Region, mask: np.ndarray) -> bool:
    """Whether `mask`, which covers `crop`, is not empty and is clear of its edges in the frame."""
    bounds = find_bounds(mask)
    return bounds is not None and all(
        (outer.start == 0 or inner.start > EDGE_SHARE)
        and (outer.stop > 1 - EPSILON or inner.stop < 1 - EDGE_SHARE)
        for outer, inner in zip(crop, bounds, strict=True)
    )
