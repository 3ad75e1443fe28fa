"""The part of a support grid that a strided convolution must read, given the support's mask.

A masked-out cell correlates to exactly zero, so outputs outside the window equal the biases.
"""

import math
from dataclasses import dataclass, field

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Int

from mmc_jax.layers.resize import Size

# A window spans a multiple of 1 / BUCKET_COUNT of each axis, which bounds the compiled shapes.
BUCKET_COUNT = 4


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SupportWindow:
    start: Int[ArrayLike, " 2"]  # The first row and column, a multiple of the stride.
    size: Size = field(metadata={"static": True})

    def crop(self, x: Array) -> Array:
        """Crops the last two axes."""
        top, left = jax.numpy.asarray(self.start)
        starts = [0] * (x.ndim - 2) + [top, left]
        return jax.lax.dynamic_slice(x, starts, (*x.shape[:-2], *self.size))


def find_window(mask: np.ndarray, kernel_size: int, stride: int) -> SupportWindow:
    """Returns a window outside of which no output reads a non-zero cell of the 2D `mask`.

    It requires `kernel_size // 2 < stride`, so that no earlier output reaches into the window.
    """
    (top, height), (left, width) = (
        _find_span(mask.any(axis=axis), kernel_size // 2, stride) for axis in (1, 0)
    )
    return SupportWindow(np.array([top, left], np.int32), (height, width))


def _find_span(is_set: np.ndarray, padding: int, stride: int) -> tuple[int, int]:
    """Returns the start and the length of the window on one axis."""
    output_count = math.ceil(len(is_set) / stride)
    # Every window ends with as many cells as the grid does, so that it can end at the grid's end.
    tail_length = len(is_set) - (output_count - 1) * stride
    cells = np.flatnonzero(is_set).tolist() or [0]
    first = cells[0] // stride
    last = max((cells[-1] + padding) // stride, math.ceil((cells[-1] + 1 - tail_length) / stride))
    required_count = min(last, output_count - 1) - first + 1
    buckets = (math.ceil(output_count * n / BUCKET_COUNT) for n in range(1, BUCKET_COUNT + 1))
    count = next(bucket for bucket in buckets if bucket >= required_count)
    return min(first, output_count - count) * stride, (count - 1) * stride + tail_length
