"""Drawing masks on frames."""

from collections.abc import Iterable

import numpy as np

from mmc_jax.media.mask_arrays import find_window
from mmc_jax.media.masks import PALETTE

# The palette's first colours are dark, so each is scaled to full brightness.
_COLORS = (PALETTE * (255 / np.maximum(PALETTE.max(axis=1, keepdims=True), 1))).astype(np.uint8)


def draw_masks(image: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Returns a copy of the uint8 RGB `image` with each object tinted and outlined."""
    result = image.copy()
    if not (window := find_window(ids, margin=1)):
        return result
    region, ids = result[window], ids[window]

    is_object = ids > 0
    padded = np.pad(ids, 1, mode="edge")
    is_outline = (padded[:-2, 1:-1] != padded[2:, 1:-1]) | (padded[1:-1, :-2] != padded[1:-1, 2:])
    colors = _COLORS.take(ids, axis=0)
    np.copyto(region, region // 2 + colors // 2, where=is_object[..., None])
    is_outline &= is_object
    region[is_outline] = colors[is_outline]
    return result


def arrange_grid(rows: Iterable[list[np.ndarray]]) -> np.ndarray:
    """Joins rows of equally sized images into one."""
    return np.vstack([np.hstack(row) for row in rows])
