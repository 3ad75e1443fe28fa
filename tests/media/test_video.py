import json
from fractions import Fraction

import av
import numpy as np
import pytest
from av.video.reformatter import ColorRange
from PIL import ExifTags, Image

from mmc_jax.errors import IncompleteResult, InputError
from mmc_jax.media.overlay import OverlayWriter
from mmc_jax.media.video import Frame, Video
from tests.support import create_disc, read_png, read_tree, save_image, write_video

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


@pytest.mark.parametrize(("rotation", "corner"), [(90, (-4, 4)), (180, (-4, -4)), (-90, (4, -4))])
def test_rotation_metadata_turns_frames_counter_clockwise(rotation, corner, tmp_path):
    pixels = np.zeros((32, 64, 3), np.uint8)
    pixels[:16, :16] = 255
    write_video(tmp_path / "a.mp4", [pixels], configure=lambda x: x.set_display_rotation(rotation))
    [frame] = Video(tmp_path / "a.mp4")
    assert frame.pixels.shape[:2] == ((32, 64) if rotation == 180 else (64, 32))
    assert frame.pixels[corner].min() > 200


def test_mirroring_metadata_is_applied(tmp_path):
    pixels = np.zeros((32, 64, 3), np.uint8)
    pixels[:16, :16] = 255
    write_video(
        tmp_path / "a.mp4", [pixels], configure=lambda x: x.set_display_rotation(0, hflip=True)
    )
    [frame] = Video(tmp_path / "a.mp4")
    np.testing.assert_allclose(frame.pixels, pixels[:, ::-1], atol=30)


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv420p10le", "yuv444p12le"])
@pytest.mark.parametrize("color_range", [ColorRange.MPEG, ColorRange.JPEG])
def test_bit_depth_and_range_do_not_change_the_colours(pixel_format, color_range, tmp_path):
    def configure(stream):
        stream.codec_context.pix_fmt, stream.codec_context.color_range = pixel_format, color_range

    pixels = np.full((32, 32, 3), (30, 120, 230), np.uint8)
    frame = av.VideoFrame.from_ndarray(pixels).reformat(
        format=pixel_format, dst_color_range=color_range
    )
    write_video(tmp_path / "a.mkv", [frame], "ffv1", configure)
    np.testing.assert_allclose(next(iter(Video(tmp_path / "a.mkv"))).pixels, pixels, atol=4)


@pytest.mark.parametrize(("transfer", "codes"), [(16, [97, 148]), (18, [97, 191])])
def test_hdr_is_mapped_to_the_standard_range(transfer, codes, tmp_path):
    def configure(stream):
        stream.codec_context.color_trc, stream.codec_context.color_primaries = transfer, 9

    # BT.2408's codes for a grey card, at 26 cd/m2, and for white, at 203.
    pixels = np.repeat(np.uint8(codes), 32 * 32 * 3).reshape(64, 32, 3)
    write_video(tmp_path / "a.mp4", [pixels], configure=configure)
    [frame] = Video(tmp_path / "a.mp4")
    np.testing.assert_allclose(frame.pixels[:24], 255 * (26 / 203) ** (1 / 2.2), atol=4)
    np.testing.assert_allclose(frame.pixels[40:], 255 * 0.75 ** (1 / 2.2), atol=4)


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.webm", "libvpx"), ("a.avi", "mpeg4")],
)
def test_truncated_video_yields_its_whole_frames_and_then_an_error(name, codec, tmp_path):
    path, frames = tmp_path / name, []
    write_video(path, np.random.default_rng(0).integers(0, 256, (30, 64, 64, 3), np.uint8), codec)
    expected = {frame.time: frame.pixels for frame in Video(path)}
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(IncompleteResult, match=rf"{name} is damaged after \d+ frames, at") as error:
        frames.extend(Video(path))
    assert f"after {len(frames)} frames" in str(error.value)
    for frame in frames:
        np.testing.assert_array_equal(frame.pixels, expected[frame.time])


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_selection_has_the_frames_and_names_of_the_whole_video(name, tmp_path, monkeypatch):
    def configure(stream):
        stream.codec_context.gop_size = 7

    write_video(
        path := tmp_path / name,
        [np.full((32, 32, 3), 5 * i, np.uint8) for i in range(50)],
        configure=configure,
    )
    whole = list(Video(path))
    for options, indices in (
        ({"start": 2.1, "end": 3}, range(21, 30)),
        ({"start": 4.75}, [48, 49]),
        ({"fps": 2}, range(0, 50, 5)),
        ({"start": 3, "end": 4.1, "fps": 4}, [30, 33, 35, 38, 40]),
        ({"fps": 60}, range(50)),
    ):
        np.testing.assert_equal(list(Video(path, **options)), [whole[i] for i in indices])
    monkeypatch.setattr("mmc_jax.media.video.MAX_DECODED_GAP", 5)
    frames = Video(path).read_frames([3, "00027", 28, 35, 49, 60])
    np.testing.assert_equal(frames, {x: whole[int(x)] for x in (3, "00027", 28, 35, 49)})
    with pytest.raises(InputError, match="no frame from 5"):
        list(Video(path, start=5))


def test_frames_command_exports_named_frames(tmp_path, run_cli, run_failing_cli):
    write_video(tmp_path / "a.mp4", [np.full((32, 32, 3), 5 * i, np.uint8) for i in range(20)])
    command = "frames", tmp_path / "a.mp4", "--output", tmp_path / "out", "--at"
    run_cli(*command, "0", "0:01.2")
    assert sorted(read_tree(tmp_path / "out")) == ["00000.png", "00012.png"]
    np.testing.assert_allclose(read_png(tmp_path / "out/00012.png"), 60, atol=2)
    assert "--overwrite" in run_failing_cli(*command, "1.2")


def test_overlay_keeps_the_pixel_aspect_ratio(tmp_path):
    def configure(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    write_video(tmp_path / "a.mp4", [np.zeros((32, 64, 3), np.uint8)], configure=configure)
    video = Video(tmp_path / "a.mp4")
    with OverlayWriter(tmp_path / "b.mp4", video.frame_rate, video.file) as writer:
        writer.write(next(iter(video)), np.zeros((32, 64), np.uint8))
    assert Video(tmp_path / "b.mp4").file.pixel_aspect_ratio == Fraction(4, 3)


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
