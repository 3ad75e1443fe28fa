from hypothesis import given
from hypothesis import strategies as st

from mmc_jax.inference.support_zoom import find_support_crop
from tests.support import create_disc


@given(st.integers(0, 199), st.integers(0, 299), st.integers(0, 20))
def test_crop_holds_a_small_object_and_keeps_the_aspect_ratio(row, column, radius):
    mask = create_disc((200, 300), (row, column), radius)
    cropped = mask[find_support_crop(mask)]
    assert cropped.sum() == mask.sum()
    assert 50 <= len(cropped) < 200 / 1.3 + 1
    assert abs(cropped.shape[1] - 1.5 * cropped.shape[0]) < 2


def test_large_or_long_object_is_not_cropped():
    line = create_disc((200, 300), radius=0)
    line[100, 10:290] = True
    assert find_support_crop(line) is None
    assert find_support_crop(create_disc((200, 300), (100, 150), 40)) is None
