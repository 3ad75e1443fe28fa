"""Rectangles of a frame, in fractions of its size, so that they hold at any resolution."""

import math
from typing import NamedTuple

import numpy as np

from mmc_jax.layers.resize import Size
from mmc_jax.media.mask_arrays import find_window

EPSILON = 1e-9  # For rounding errors in fractions.


class Span(NamedTuple):
    start: float = 0.0
    stop: float = 1.0

    @property
    def length(self) -> float:
        return self.stop - self.start

    def get_pixels(self, pixel_count: int) -> slice:
        """Returns the pixels that lie wholly inside."""
        return slice(
            math.ceil((self.start - EPSILON) * pixel_count),
            math.floor((self.stop + EPSILON) * pixel_count),
        )

    def locate(self, inner: "Span") -> "Span":
        """Converts fractions of this span to fractions of the frame."""
        return Span(*(self.start + self.length * fraction for fraction in inner))

    def resize(self, length: float) -> "Span":
        """Returns a span of `length`, at most 1, that is as central as the frame allows."""
        length = min(length, 1.0)
        start = min(max((self.start + self.stop - length) / 2, 0.0), 1 - length)
        return Span(start, min(start + length, 1.0))


class Region(NamedTuple):
    rows: Span = Span()
    columns: Span = Span()

    @classmethod
    def from_array(cls, spans: np.ndarray) -> "Region":
        return cls(*(Span(*span) for span in spans.tolist()))

    def get_box(self, size: Size) -> tuple[float, float, float, float]:
        """Returns Pillow's left, top, right and bottom."""
        (top, bottom), (left, right), (height, width) = *self, size
        return left * width, top * height, right * width, bottom * height


WHOLE_FRAME = Region()


def find_bounds(mask: np.ndarray, region: Region = WHOLE_FRAME) -> Region | None:
    """Returns the part of the frame that bounds `mask`, which covers `region`."""
    if not (window := find_window(mask)):
        return None
    spans = zip(region, window, mask.shape, strict=True)
    return Region(*(span.locate(Span(x.start / count, x.stop / count)) for span, x, count in spans))
