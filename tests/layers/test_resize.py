import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mmc_jax.layers.resize import create_resize_matrix

lengths = st.integers(1, 70)


@given(lengths, lengths)
def test_bilinear_matrices_equal_linear_interpolation(in_length, out_length):
    x = np.random.default_rng(0).normal(size=in_length)
    positions = {
        "align_corners": np.linspace(0, in_length - 1, out_length),
        "half_pixel": (np.arange(out_length) + 0.5) * in_length / out_length - 0.5,
    }
    for method, method_positions in positions.items():
        expected = np.interp(method_positions, np.arange(in_length), x)
        actual = create_resize_matrix(in_length, out_length, method) @ x
        np.testing.assert_allclose(actual, expected, atol=1e-4)
