import jax
import numpy as np
import pytest

from mmc_jax.layers.computation import use_dtype
from mmc_jax.layers.linear import convolve, einsum
from mmc_jax.layers.resize import resize


@pytest.mark.parametrize(
    ("image_size", "kernel_shape"),
    [((height, 21), (3, 3, 64, 80)) for height in (20, 21, 22, 23)] + [((4, 7), (5, 5, 3, 2))],
)
def test_cpu_convolution_and_its_gradients_equal_xlas(image_size, kernel_shape):
    rng = np.random.default_rng(0)
    x, kernel = (
        rng.normal(size=shape).astype(np.float32)
        for shape in ((2, *image_size, kernel_shape[2]), kernel_shape)
    )
    cotangent = rng.normal(size=(2, *image_size, kernel_shape[3])).astype(np.float32)
    geometry = (1, 1), [(kernel_shape[0] // 2,) * 2] * 2

    def run(function):
        layouts = "NHWC", "HWIO", "NHWC"
        y, pull_back = jax.vjp(
            lambda *inputs: function(*inputs, *geometry, dimension_numbers=layouts), x, kernel
        )
        return y, *pull_back(cotangent)

    run = jax.jit(run, static_argnums=0)
    for actual, expected in zip(run(convolve), run(jax.lax.conv_general_dilated), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5 * np.abs(expected).max())


def test_bfloat16_rounds_operands_but_not_sums_or_resizes():
    x = np.full((4, 4, 1), 1 + 2**-10, np.float32)  # bfloat16 has 8 significant bits.
    with use_dtype("bfloat16"):
        product = einsum("i,i->", np.full(1001, x.item(0)), np.ones(1001))
        resized = resize(x, (8, 8), "half_pixel")
    assert (product.dtype, product) == (np.float32, 1001)
    np.testing.assert_allclose(resized, 1 + 2**-10, rtol=1e-6)
