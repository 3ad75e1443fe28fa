import numpy as np
import pytest
from scipy import ndimage

from mmc_jax.tasks.preprocessing import Preprocessing
from tests.support import create_disc


def test_720p_is_letterboxed_to_239_rows_from_row_1():
    canvas = Preprocessing().resize_image(np.full((720, 1280, 3), 200, np.uint8))
    assert canvas.shape == (241, 425, 3)
    np.testing.assert_allclose(canvas[1:240], 200, atol=1e-3)
    assert not canvas[[0, 240]].any()


def test_letterbox_samples_half_pixel_centres_without_antialiasing():
    image = np.random.default_rng(0).integers(0, 256, (150, 70, 3), np.uint8)
    canvas = Preprocessing((48, 64)).resize_image(image)
    expected = ndimage.zoom(
        image.astype(float), (48 / 150, 22 / 70, 1), order=1, mode="nearest", grid_mode=True
    )
    np.testing.assert_allclose(canvas[:, 21:43], expected, atol=0.01)


@pytest.mark.parametrize(
    ("size", "radius", "expected_area"),
    [
        ((720, 1280), 30, 300),
        ((720, 1280), 100, 3447),
        ((360, 640), 30, 1172),
        ((1280, 720), 30, 94),
        ((200, 300), 30, 3932),
    ],
)
def test_danet_erosion_equals_opencv(size, radius, expected_area):
    """The areas come from OpenCV 5.1's bilinear resize followed by a cast to uint8."""
    mask = create_disc(size, (size[0] // 2, size[1] // 2), radius)
    nearest, eroded = (Preprocessing().resize_mask(mask, erode=erode) for erode in (False, True))
    assert eroded.sum() == expected_area
    assert not (eroded & ~nearest).any()


@pytest.mark.parametrize("resize_mode", ["letterbox", "stretch"])
@pytest.mark.parametrize("size", [(300, 500), (500, 200), (333, 333)])
def test_output_matrices_invert_the_resize(resize_mode, size):
    preprocessing = Preprocessing(resize_mode=resize_mode)
    mask = create_disc(size, (size[0] // 3, size[1] // 2), 70)
    rows, columns = preprocessing.create_output_matrices((241, 425), size)
    restored = rows @ preprocessing.resize_mask(mask) @ columns.T > 0.5
    assert (restored & mask).sum() / (restored | mask).sum() > 0.97


def test_normalization_uses_imagenet_statistics():
    actual = Preprocessing().normalize(np.array([255, 0, 51], np.uint8))
    np.testing.assert_allclose(actual, [0.515 / 0.229, -0.456 / 0.224, -0.206 / 0.225], rtol=1e-5)
