import json
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import ExifTags, Image

from mmc_jax.errors import InputError
from mmc_jax.media.overlay import OverlayWriter
from mmc_jax.media.video import Frame, Video
from tests.support import create_disc, save_image

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)


def test_frame_directory_is_in_natural_order_without_hidden_files(tmp_path):
    for name in ("frame10.png", "Frame2.PNG", "frame1.JPG", "._frame1.png"):
        save_image(tmp_path / name, PIXELS)
    (tmp_path / "Thumbs.db").write_text("")
    assert [frame.name for frame in Video(tmp_path)] == ["frame1", "Frame2", "frame10"]


def test_frames_with_the_same_stem_are_refused(tmp_path):
    for name in ("a.png", "a.jpg"):
        save_image(tmp_path / name, PIXELS)
    with pytest.raises(InputError, match="same stem"):
        Video(tmp_path)


def test_image_is_read_as_displayed(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # Displayed after a clockwise quarter turn.
    [frame] = Video(save_image(tmp_path / "a.png", PIXELS, exif=exif))
    np.testing.assert_array_equal(frame.pixels, np.rot90(PIXELS, -1))


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.webp"])
def test_multi_frame_image_is_not_reduced_to_its_first_frame(name, tmp_path):
    options = {"save_all": True, "append_images": [Image.fromarray(255 - PIXELS)]}
    with pytest.raises(InputError, match="several frames"):
        list(Video(save_image(tmp_path / name, PIXELS, **options)))


def test_16_bit_image_is_scaled_and_not_clipped(tmp_path):
    [frame] = Video(save_image(tmp_path / "a.png", PIXELS[..., 0].astype(np.uint16) * 257))
    np.testing.assert_array_equal(frame.pixels, PIXELS[..., [0, 0, 0]])


@pytest.mark.parametrize("name", ["missing.mp4", "text.mp4", "text.png", "empty"])
def test_unreadable_video_is_named(name, tmp_path):
    (tmp_path / "empty").mkdir()
    for suffix in ("mp4", "png"):
        (tmp_path / f"text.{suffix}").write_text("not a video")
    with pytest.raises(InputError, match=name):
        list(Video(tmp_path / name))


def write_video(path, frames, rotation=0):
    with av.open(str(path), "w", options={"movflags": "+faststart"}) as container:
        stream = container.add_stream("libx264", 10)
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        if rotation:
            stream.set_display_rotation(rotation)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode(None))


@pytest.mark.parametrize(("rotation", "corner"), [(90, (-4, 4)), (180, (-4, -4)), (-90, (4, -4))])
def test_rotation_metadata_turns_frames_counter_clockwise(rotation, corner, tmp_path):
    pixels = np.zeros((32, 64, 3), np.uint8)
    pixels[:16, :16] = 255
    write_video(tmp_path / "a.mp4", [pixels], rotation)
    [frame] = Video(tmp_path / "a.mp4")
    assert frame.pixels.shape[:2] == ((32, 64) if rotation == 180 else (64, 32))
    assert frame.pixels[corner].min() > 200


def test_truncated_video_is_an_error(tmp_path):
    path = tmp_path / "a.mp4"
    write_video(path, np.random.default_rng(0).integers(0, 256, (30, 64, 64, 3), np.uint8))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=r"a\.mp4 is damaged after \d+ frames"):
        list(Video(path))


def test_overlay_keeps_timing_and_colours_at_odd_sizes(tmp_path):
    times = [Fraction(1), Fraction(11, 10), Fraction(3, 2)]
    pixels = np.full((61, 81, 3), (40, 160, 200), np.uint8)
    with OverlayWriter(tmp_path / "overlay.mp4", Fraction(10)) as writer:
        for time in times:
            writer.write(Frame("", pixels, time), create_disc((61, 81)).astype(np.uint8))

    frames = list(Video(tmp_path / "overlay.mp4"))
    assert [frame.time for frame in frames] == [time - 1 for time in times]
    assert frames[0].pixels.shape == (62, 82, 3)
    np.testing.assert_allclose(frames[0].pixels[2, 2], (40, 160, 200), atol=5)
    np.testing.assert_allclose(frames[0].pixels[30, 40], (147, 80, 100), atol=5)


def test_real_videos_have_the_expected_frame_counts_and_sizes(external_data):
    directory = external_data / "data/videos"
    for name, expected in json.loads((directory / "expected.json").read_text()).items():
        shapes = [frame.pixels.shape for frame in Video(directory / name)]
        assert shapes == [(expected["height"], expected["width"], 3)] * expected["frames"], name
