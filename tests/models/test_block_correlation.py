import jax
import numpy as np
import pytest
from flax import nnx
from hypothesis import given
from hypothesis import strategies as st

from mmc_jax.layers.computation import use_platform
from mmc_jax.layers.conv4d import CenterPivotConv4d
from mmc_jax.models.block_correlation import convolve_correlation
from mmc_jax.models.hypercorrelation import create_tap
from tests.support import create_disc

GRID_SIZE = (17, 26)


def convolve_whole_correlation(conv, query, support, mask):
    def normalize(x):
        return x / (jax.numpy.linalg.norm(x, axis=-1, keepdims=True) + 1e-5)

    masked = normalize(support * mask[..., None])
    cosines = jax.numpy.einsum("nbtyxc,nbhwc->btyxhwn", normalize(query), masked)
    return conv(jax.nn.relu(cosines).reshape(-1, *cosines.shape[2:]))


def convolve_by_blocks(conv, query, support, mask):
    return convolve_correlation(conv, [*map(create_tap, query)], [*map(create_tap, support)], mask)


@jax.jit(static_argnums=0)
def compute_output_and_gradients(convolve, conv, *inputs):
    output, pull_back = jax.vjp(lambda conv: convolve(conv, *inputs), conv)
    return jax.tree.leaves((output, pull_back(jax.numpy.sin(output) / 1000)))


# Radii run from an empty mask to a full one, and centres include the corners.
discs = st.tuples(st.tuples(st.integers(-1, 17), st.integers(-1, 26)), st.integers(0, 35))


@pytest.mark.parametrize("platform", ["cpu", "tpu"])
@pytest.mark.parametrize(("kernel_size", "stride"), [(3, 2), (5, 4)])
@given(st.tuples(discs, discs))
def test_blocks_give_the_convolution_of_the_whole_correlation(platform, kernel_size, stride, masks):
    rng = np.random.default_rng(0)
    conv = CenterPivotConv4d(2, 3, kernel_size, stride, rngs=nnx.Rngs(0))
    query, support = rng.normal(size=(2, 2, 2, 3, 4, 5)), rng.normal(size=(2, 2, *GRID_SIZE, 5))
    weights = rng.choice([1e-6, 0.3, 1], size=(2, *GRID_SIZE))
    inputs = conv, query, support, weights * [create_disc(GRID_SIZE, *disc) for disc in masks]

    with use_platform(platform):
        actual = compute_output_and_gradients(convolve_by_blocks, *inputs)

    expected = compute_output_and_gradients(convolve_whole_correlation, *inputs)
    for actual_values, expected_values in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_values, expected_values, rtol=1e-5, atol=1e-6)
