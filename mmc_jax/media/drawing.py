"""Drawing masks on frames."""

import numpy as np

from mmc_jax.media.masks import PALETTE

# The palette's first colours are dark, so each is scaled to full brightness.
_COLORS = (PALETTE * (255 / np.maximum(PALETTE.max(axis=1, keepdims=True), 1))).astype(np.uint8)


def draw_masks(image: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Returns a copy of the uint8 RGB `image` with each object tinted and outlined."""
    result = image.copy()
    is_object = ids > 0
    rows, columns = (np.flatnonzero(is_object.any(axis=axis)) for axis in (1, 0))
    if not len(rows):
        return result
    window = np.s_[max(rows[0] - 1, 0) : rows[-1] + 2, max(columns[0] - 1, 0) : columns[-1] + 2]
    region, ids = result[window], ids[window]

    padded = np.pad(ids, 1, mode="edge")
    is_outline = (padded[:-2, 1:-1] != padded[2:, 1:-1]) | (padded[1:-1, :-2] != padded[1:-1, 2:])
    colors = _COLORS.take(ids, axis=0)
    np.copyto(region, region // 2 + colors // 2, where=is_object[window][..., None])
    is_outline &= is_object[window]
    region[is_outline] = colors[is_outline]
    return result
