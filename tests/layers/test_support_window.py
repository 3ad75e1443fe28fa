import jax
import numpy as np
import pytest
from flax import nnx
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from mmc_jax.layers.conv4d import CenterPivotConv4d
from mmc_jax.layers.support_window import find_window
from mmc_jax.models.hypercorrelation import create_tap, transpose_for_support
from mmc_jax.models.squeeze import convolve_correlation
from tests.support import create_disc


@settings(max_examples=300)
@given(st.integers(1, 60), st.sampled_from([(3, 2), (5, 4)]), st.data())
def test_window_holds_the_mask_and_every_output_that_reads_it(length, geometry, data):
    kernel_size, stride = geometry
    mask = np.zeros((length, 9))
    mask[data.draw(st.lists(st.integers(0, length - 1), max_size=2)), 3] = 1e-7

    window = find_window(mask, kernel_size, stride)

    is_inside = np.zeros(mask.shape, bool)
    (top, left), (height, width) = window.start, window.size
    is_inside[top : top + height, left : left + width] = True
    is_affected = ndimage.maximum_filter(mask, kernel_size, mode="constant") > 0
    assert is_inside.sum() == height * width
    assert top % stride == left % stride == 0
    assert is_inside[mask > 0].all()
    assert is_inside[::stride, ::stride][is_affected[::stride, ::stride]].all()


def test_masks_fall_into_four_window_lengths_per_axis():
    cells = np.arange(54)
    masks = [(start <= cells) & (cells <= end) for start in cells for end in cells]
    assert {find_window(mask[None], 5, 4).size[1] for mask in masks} == {14, 26, 42, 54}


@pytest.mark.parametrize(("kernel_size", "stride"), [(3, 2), (5, 4)])
@pytest.mark.parametrize(("row", "column"), [(0, 0), (7, 14), (16, 25)])
def test_window_does_not_change_the_convolution(kernel_size, stride, row, column):
    rng = np.random.default_rng(0)
    conv = CenterPivotConv4d(1, 2, kernel_size, stride, rngs=nnx.Rngs(0))
    query = [create_tap(rng.uniform(size=(1, 1, 3, 4, 5)))]
    [support] = transpose_for_support([[create_tap(rng.uniform(size=(1, 17, 26, 5)))]])
    mask = create_disc((17, 26), (row, column), 3).astype(np.float32)
    window = find_window(mask, kernel_size, stride)

    actual, expected = (
        jax.jit(convolve_correlation)(conv, query, support, mask[None], w) for w in (window, None)
    )

    assert np.prod(window.size) < mask.size / 2
    np.testing.assert_allclose(actual, expected, atol=1e-6)
