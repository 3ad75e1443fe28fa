"""Summaries of mask arrays, in about the time of one pass over them."""

import numpy as np

type Window = tuple[slice, slice]


def list_values(values: np.ndarray) -> np.ndarray:
    """Returns `np.unique(values)`. Masks have long runs, so only their starts are sorted."""
    flat = values.ravel()
    return np.unique(np.append(flat[:1], flat[1:][flat[1:] != flat[:-1]]))


def find_window(mask: np.ndarray, margin: int = 0) -> Window | None:
    """Returns the box around the nonzero pixels, widened by `margin` within the array."""
    if not len(rows := np.flatnonzero(mask.any(axis=1))):
        return None
    columns = np.flatnonzero(mask[rows[0] : rows[-1] + 1].any(axis=0))
    row_span, column_span = (
        slice(max(int(x[0]) - margin, 0), min(int(x[-1]) + 1 + margin, length))
        for x, length in zip((rows, columns), mask.shape, strict=True)
    )
    return row_span, column_span
