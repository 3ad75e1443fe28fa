"""Cropping a support around a small object, so that the object spans more feature cells."""

import numpy as np
from scipy import ndimage

TARGET_SHARE = 0.06  # Of the crop's area.
MIN_ZOOM = 1.3  # Below this, the objects of an image share its features instead.
MAX_ZOOM = 4.0
BOX_MARGIN = 1.3


def find_support_crop(mask: np.ndarray) -> tuple[slice, slice] | None:
    """Returns a window around the largest region of `mask`, or None if that is large enough."""
    if mask.mean() * MIN_ZOOM**2 > TARGET_SHARE:
        return None
    labels, _ = ndimage.label(mask, np.ones((3, 3)))
    box = ndimage.find_objects(labels)[np.bincount(labels[mask]).argmax() - 1]
    fitting_zooms = (
        length / (BOX_MARGIN * (span.stop - span.start))
        for span, length in zip(box, mask.shape, strict=True)
    )
    zoom = min(np.sqrt(TARGET_SHARE / mask.mean()), MAX_ZOOM, *fitting_zooms)
    if zoom < MIN_ZOOM:
        return None

    def center_window(span: slice, limit: int) -> slice:
        length = int(np.ceil(limit / zoom))
        start = min(max((span.start + span.stop - length) // 2, 0), limit - length)
        return slice(start, start + length)

    return center_window(box[0], mask.shape[0]), center_window(box[1], mask.shape[1])
