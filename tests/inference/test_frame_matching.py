import io

import numpy as np
import pytest
from PIL import Image

from mmc_jax.inference.tracking.frame_matching import FrameMatcher
from mmc_jax.media.supports import SupportImage
from tests.support import create_disc

SIZE = (180, 320)
TEXTURE = np.random.default_rng(0).integers(30, 220, (18, 32, 3), np.uint8)
BACKGROUND = np.asarray(Image.fromarray(TEXTURE).resize(SIZE[::-1]))


def record(column, radius=15, color=(230, 40, 40), seed=0):
    """Returns a frame of a fixed camera with sensor noise, and its object's mask."""
    mask = create_disc(SIZE, (90, column), radius)
    noise = np.random.default_rng([seed, column]).normal(0, 2, (*SIZE, 3))
    return (np.where(mask[..., None], color, BACKGROUND) + noise).clip(0, 255).astype(
        np.uint8
    ), mask


def find_frame(pixels, mask, frames):
    mask = np.asarray(Image.fromarray(mask).resize(pixels.shape[1::-1]), np.uint8)
    matcher = FrameMatcher([SupportImage("", pixels, mask, [1])], force=False)
    for index, frame in enumerate(frames):
        matcher.add_frame(index, frame)
    return matcher.matches[0].frame_index if matcher.matches else None


def save_as_jpeg(pixels, quality, size=SIZE):
    buffer = io.BytesIO()
    Image.fromarray(pixels).resize(size[::-1]).save(buffer, "JPEG", quality=quality)
    return np.asarray(Image.open(buffer))


@pytest.mark.parametrize(
    "alter",
    [
        lambda x: x,
        lambda x: save_as_jpeg(x, 50),
        lambda x: save_as_jpeg(x, 85, (360, 640)),
        lambda x: (16 + x * (219 / 255)).astype(np.uint8),
    ],
    ids=["unchanged", "JPEG", "resized", "limited range"],
)
def test_saved_frame_is_found_among_its_neighbours(alter):
    frames, masks = zip(*(record(100 + 3 * time) for time in range(7)), strict=True)
    assert find_frame(alter(frames[4]), masks[4], frames) == 4


@pytest.mark.parametrize(
    "settings",
    [{"column": 200}, {"column": 200, "radius": 3}, {"column": 106, "color": (40, 40, 230)}],
    ids=["elsewhere", "tiny object", "other colour"],
)
def test_other_recording_of_a_fixed_camera_is_not_the_video(settings):
    radius = settings.get("radius", 15)
    frames = [record(100 + 3 * time, radius)[0] for time in range(7)]
    assert find_frame(*record(**settings, seed=1), [BACKGROUND, *frames]) is None


def test_rescaled_fine_pattern_is_still_the_frame():
    frame, mask = record(100)
    striped = np.where(np.arange(SIZE[0])[:, None, None] % 2 | mask[..., None], frame, 0)
    assert find_frame(save_as_jpeg(striped, 95, (90, 160)), mask, [BACKGROUND, striped]) == 1
