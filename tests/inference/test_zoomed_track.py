import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmc_jax.inference.tracking.regions import Span
from tests.inference.color_scene import COLORS, ColorRunner
from tests.inference.test_tracking import segment
from tests.support import create_disc

SIZE = (270, 480)


def track_disc(centers, radii, masked_time=0):
    """Returns each frame's IoU, and the number of encoder calls."""
    truths = [create_disc(SIZE, *disc) for disc in zip(centers, radii, strict=True)]
    frames = [
        np.where(truth[..., None], COLORS["first"], 60 + 20 * (time % 9)).astype(np.uint8)
        for time, truth in enumerate(truths)
    ]
    runner = ColorRunner()
    masks = segment(frames, [(frames[masked_time], truths[masked_time])], runner)
    ious = [(t & (m > 0)).sum() / (t | (m > 0)).sum() for t, m in zip(truths, masks, strict=True)]
    return np.array(ious), runner.encoded_count


@pytest.mark.parametrize("masked_time", [0, 5])
def test_slow_object_is_encoded_once_per_frame_up_to_the_corner(masked_time):
    centers = [(135 + 17 * time, 240 + 30 * time) for time in range(9)]
    ious, encoded_count = track_disc(centers, [25] * 9, masked_time)
    assert ious.min() > 0.85
    assert encoded_count == 9 + (masked_time > 0)


@pytest.mark.parametrize(("center", "radius"), [((200, 420), 25), ((70, 170), 25), ((70, 80), 160)])
def test_object_that_leaves_its_crop_is_whole_in_the_same_frame(center, radius):
    ious, encoded_count = track_disc([(70, 80)] * 2 + [center] * 2, [25] * 2 + [radius] * 2)
    assert ious.min() > 0.85
    assert encoded_count == 5


@settings(max_examples=200)
@given(st.floats(0.1, 2), st.integers(20, 4000))
def test_crop_at_the_border_includes_the_outermost_pixel(length, pixel_count):
    assert Span(0.99, 1).resize(length).get_pixels(pixel_count).stop == pixel_count
    assert Span(0, 0.01).resize(length).get_pixels(pixel_count).start == 0
