import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from mmc_jax.media.mask_arrays import find_window, list_values

MASKS = arrays(np.uint8, array_shapes(min_dims=2, max_dims=2), elements=st.integers(0, 3))


@given(MASKS)
def test_listed_values_are_the_distinct_ones(mask):
    assert list_values(mask).tolist() == sorted(set(mask.ravel().tolist()))


@given(MASKS, st.integers(0, 2))
def test_window_bounds_the_pixels_within_the_margin(mask, margin):
    points = np.argwhere(mask)
    expected = None
    if len(points):
        starts = np.maximum(points.min(axis=0) - margin, 0)
        expected = tuple(
            map(slice, starts, np.minimum(points.max(axis=0) + 1 + margin, mask.shape))
        )
    assert find_window(mask, margin) == expected
