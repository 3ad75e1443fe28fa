import jax
import numpy as np
import pytest
from flax import nnx
from scipy import ndimage

from mmc_jax.layers.conv4d import CenterPivotConv4d


@pytest.mark.parametrize(
    ("kernel_size", "stride", "support_size"),
    [(3, 1, (1, 2)), (3, 2, (5, 4)), (5, 4, (3, 7)), (3, 2, (6, 7)), (5, 4, (9, 10))],
)
def test_center_pivot_equals_sparse_4d_convolution(kernel_size, stride, support_size):
    layer = CenterPivotConv4d(2, 3, kernel_size, stride, rngs=nnx.Rngs(0))
    x = np.random.default_rng(0).normal(size=(3, 4, *support_size, 2))
    center = kernel_size // 2
    kernel = np.zeros((*[kernel_size] * 4, 2, 3))
    kernel[:, :, center, center] += layer.query_conv.kernel[...]
    kernel[center, center] += layer.support_conv.kernel[...]
    channels = [
        sum(ndimage.correlate(x[..., i], kernel[..., i, o], mode="constant") for i in range(2))
        for o in range(3)
    ]
    bias = layer.query_conv.bias[...] + layer.support_conv.bias[...]
    expected = np.stack(channels, axis=-1)[:, :, ::stride, ::stride] + np.asarray(bias)

    actual = jax.jit(CenterPivotConv4d.__call__)(layer, x[None])

    np.testing.assert_allclose(actual[0], expected, atol=1e-5)


def test_weights_start_uniform_within_inverse_root_of_fan_in():
    conv = CenterPivotConv4d(16, 64, 5, 4, rngs=nnx.Rngs(0)).query_conv
    for values in (conv.kernel[...], conv.bias[...]):
        assert 0.9 / 20 < np.abs(values).max() <= 1 / 20
