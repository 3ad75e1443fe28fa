"""COCO-style masks: run lengths and polygons."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask


def encode_run_lengths(mask: np.ndarray) -> dict[str, Any]:
    """Returns COCO's compressed form of a boolean mask, ready for JSON."""
    encoded = coco_mask.encode(np.asfortranarray(mask).view(np.uint8))
    return {"size": list(mask.shape), "counts": encoded["counts"].decode()}


def decode_segmentation(segmentation: Any, size: tuple[int, int]) -> np.ndarray:
    """Returns the boolean mask of a run-length encoding or a list of polygons.

    Raises `ValueError` if it is malformed or does not fit `size`.
    """
    if isinstance(segmentation, list):
        return _rasterize_polygons(segmentation, size)
    if not isinstance(segmentation, dict) or not {"counts", "size"} <= segmentation.keys():
        raise ValueError("it is neither polygons nor a run-length encoding with counts and size")
    if segmentation["size"] != list(size):
        raise ValueError(f"its size is {segmentation['size']}, but the frame's is {list(size)}")
    return decode_run_lengths(segmentation["counts"], size)


def _rasterize_polygons(polygons: list[Any], size: tuple[int, int]) -> np.ndarray:
    mask = np.zeros(size, bool)
    for polygon in (np.asarray(polygon, np.float64) for polygon in polygons):
        # The bound keeps pycocotools, which walks along every edge, from exhausting memory.
        if polygon.ndim != 1 or len(polygon) % 2 or not (np.abs(polygon) < 4 * max(size)).all():
            raise ValueError("a polygon is not a list of x, y pairs near the frame")
        if len(polygon) >= 6:  # Fewer than three points enclose nothing.
            [encoded] = coco_mask.frPyObjects([polygon.tolist()], *size)
            mask |= decode_run_lengths(encoded["counts"].decode(), size)
    return mask


def decode_run_lengths(
    counts: str | Sequence[int] | np.ndarray, size: tuple[int, int]
) -> np.ndarray:
    """Returns a boolean mask. Runs are column-major and start with background.

    Raises `ValueError` if the runs do not cover `size` exactly.
    """
    runs = _parse_compressed_counts(counts) if isinstance(counts, str) else np.asarray(counts)
    height, width = size
    if runs.ndim != 1 or runs.dtype.kind not in "iu" or (runs < 0).any():
        raise ValueError("the run lengths are not a list of non-negative integers")
    if runs.sum() != height * width:
        raise ValueError(
            f"the run lengths total {runs.sum()}, but {height}x{width} is {height * width} pixels"
        )
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(width, height).T


def _parse_compressed_counts(text: str) -> np.ndarray:
    """Parses COCO's string form. pycocotools does not expose the runs, so cannot check the total.

    A number is a little-endian sequence of 5-bit groups, one per character, offset by 48. Bit 5
    marks a continuation, and bit 4 of the last group is the sign. From the fourth number on, each
    is a difference from the run two before it.
    """
    codes = np.frombuffer(text.encode(), np.uint8).astype(np.int64) - 48
    if not len(codes) or ((codes < 0) | (codes > 63)).any() or codes[-1] & 32:
        raise ValueError("the run-length string is malformed")
    ends = np.flatnonzero(codes & 32 == 0)
    starts = np.concatenate([[0], ends[:-1] + 1])
    lengths = ends - starts + 1
    shifts = 5 * (np.arange(len(codes)) - np.repeat(starts, lengths))
    runs = np.add.reduceat((codes & 31) << shifts, starts) - ((codes[ends] >> 4) << 5 * lengths)
    runs[1::2], runs[2::2] = np.cumsum(runs[1::2]), np.cumsum(runs[2::2])
    return runs
