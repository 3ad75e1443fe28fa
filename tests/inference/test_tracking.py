import numpy as np
import pytest
from tqdm import tqdm

from mmc_jax.inference.results import ResumePoint
from mmc_jax.inference.tracking import staged_run
from mmc_jax.inference.tracking.quality import QUALITIES, Quality
from mmc_jax.inference.tracking.staged_run import StagedRun, StageOptions
from mmc_jax.media.frame_source import FrameSource
from mmc_jax.media.supports import read_supports
from tests.inference.color_scene import ColorDetector, ColorRunner, create_mask, list_found, render

QUALITY = Quality((96, 160), 128, crop_length=128, recent_slots=2, detection_interval=3)
BOTH = ("first", "second")
FOREIGN = [(255 - render(7, "blue"), create_mask("blue", 7))]


def segment(frames, supports, runner=None, refine=True, track=True, source="auto"):
    images = read_supports(supports, video=FrameSource(frames))
    options = StageOptions(refine, track, QUALITY, source)
    run = StagedRun(
        runner or ColorRunner(),
        ColorDetector(images),
        images,
        options,
        tqdm(disable=True),
        ResumePoint(),
    )
    return (x.ids for x in run.segment(frames, is_reiterable=isinstance(frames, list)))


def list_found_per_frame(masks, object_id=1):
    return [list_found(ids, time, object_id) for time, ids in enumerate(masks)]


@pytest.mark.parametrize("as_stream", [False, True])
@pytest.mark.parametrize("refine", [False, True])
@pytest.mark.parametrize("entry", [1, 10, 11, 12, 33, 39])
def test_member_that_enters_late_is_marked_from_its_first_frame(entry, refine, as_stream):
    expected = [{"first", "second"} if time >= entry else {"first"} for time in range(40)]
    frames = [render(time, "blue", *names) for time, names in enumerate(expected)]
    masks = segment(iter(frames) if as_stream else frames, FOREIGN, refine=refine)
    assert list_found_per_frame(masks) == expected


def test_class_is_empty_while_absent_and_found_again():
    expected = [set() if 8 <= time < 70 else {"first"} for time in range(80)]
    runner = ColorRunner()
    masks = list(
        segment([render(t, "blue", *names) for t, names in enumerate(expected)], FOREIGN, runner)
    )
    assert list_found_per_frame(masks) == expected
    assert not np.any(masks[8:70])
    assert runner.encoded_count == 80 - 32  # The window without the class never runs SAM.


def test_track_that_drifts_to_another_class_ends_at_the_next_keyframe():
    frames = [render(time, "blue", *["first"] * (time < 14)) for time in range(20)]
    found = list_found_per_frame(segment(frames, FOREIGN, ColorRunner(substitute="blue")))
    assert found[:14] == [{"first"}] * 14
    assert found[15:] == [set()] * 5


def test_refinement_without_tracking_detects_in_every_frame():
    expected = [{"first"}, set(), {"first", "second"}]
    frames = [render(time, "blue", *names) for time, names in enumerate(expected)]
    assert list_found_per_frame(segment(frames, FOREIGN, track=False)) == expected


@pytest.mark.parametrize("masked_time", [0, 20, 69])
def test_one_look_alike_is_followed_in_both_directions(masked_time):
    frames = [render(time, *BOTH) for time in range(70)]
    mask = create_mask("second", masked_time)
    masks = list(segment(frames, [(frames[masked_time], mask)]))
    assert list_found_per_frame(masks) == [{"second"}] * 70
    np.testing.assert_array_equal(masks[masked_time], mask)


def test_flag_forces_either_use():
    frames = [render(time, *BOTH) for time in range(4)]
    mask = create_mask("second", 2)
    assert (
        list_found_per_frame(segment(frames, [(frames[2], mask)], source="other"))
        == [set(BOTH)] * 4
    )
    edited = [(frames[2] // 2, mask)]
    assert list_found_per_frame(segment(frames, edited)) == [set(BOTH)] * 4
    assert list_found_per_frame(segment(frames, edited, source="own")) == [{"second"}] * 4


def test_further_mask_corrects_a_wrong_track_on_both_sides():
    frames = [render(time, "second", *["first"] * (time != 5)) for time in range(20)]
    supports = [(frames[time], create_mask("first", time)) for time in (0, 12)]
    wrong, corrected = (
        list_found_per_frame(segment(frames, s, ColorRunner(substitute="second")))
        for s in (supports[:1], supports)
    )
    assert wrong[7:] == [{"second"}] * 13
    assert corrected[:5] + corrected[7:] == [{"first"}] * 18


@pytest.mark.parametrize("max_zoomed_objects", [1, 2])
def test_objects_keep_their_ids_in_crops_and_in_shared_frames(max_zoomed_objects, monkeypatch):
    monkeypatch.setattr(staged_run, "MAX_ZOOMED_OBJECTS", max_zoomed_objects)
    frames, runner = [render(time, "blue", *BOTH) for time in range(9)], ColorRunner()
    ids = 7 * create_mask("first", 0) + 3 * create_mask("blue", 0)
    masks = list(segment(frames, [(frames[0], ids)], runner))
    assert list_found_per_frame(masks, 7) == [{"first"}] * 9
    assert list_found_per_frame(masks, 3) == [{"blue"}] * 9
    assert runner.encoded_count == 9 * max_zoomed_objects


def test_objects_masked_on_different_frames_and_a_class_combine():
    frames = [render(time, "blue", *BOTH) for time in range(9)]
    supports = [(frames[2], create_mask("first", 2)), (frames[7], 2 * create_mask("blue", 7))]
    masks = list(segment(frames, [*supports, (FOREIGN[0][0], 3 * FOREIGN[0][1])]))
    assert list_found_per_frame(masks, 2) == [{"blue"}] * 9
    assert all("second" in found for found in list_found_per_frame(masks, 3))


def test_stream_treats_a_support_as_its_own_from_the_window_in_which_it_arrives():
    frames = [render(time, *BOTH) for time in range(70)]
    masks = segment(iter(frames), [(frames[40], create_mask("second", 40))])
    assert list_found_per_frame(masks) == [set(BOTH)] * 32 + [{"second"}] * 38


@pytest.mark.parametrize(("is_own", "expected_delay"), [(False, 32), (True, 1)])
def test_stream_is_read_with_a_bounded_delay(is_own, expected_delay):
    frames = (render(time, "first") for time in range(100))
    next(segment(frames, [(render(0, "first"), create_mask("first", 0))] if is_own else FOREIGN))
    assert len(list(frames)) == 100 - expected_delay


@pytest.mark.parametrize("name", QUALITIES)
def test_portrait_square_and_wide_frames_get_as_many_pixels(name):
    sizes = [
        QUALITIES[name].get_input_size(size) for size in ((720, 1280), (1280, 720), (500, 480))
    ]
    assert sizes[0] == sizes[1][::-1]
    assert sizes[0][0] < sizes[0][1]
    assert np.prod(sizes[2]) == pytest.approx(np.prod(sizes[0]), rel=0.02)
    assert not np.any(np.array(sizes) % 32)


@pytest.mark.parametrize(("frame_count", "expected"), [(1, {"second"}), (12, set())])
def test_uncertain_detection_counts_in_an_image_but_not_alone_in_a_video(frame_count, expected):
    frames = [render(time, "second") for time in range(frame_count)]
    assert list_found_per_frame(segment(frames, FOREIGN)) == [expected] * frame_count


def test_mask_outside_the_selected_frames_shows_a_class_and_warns():
    frames = [render(time, *BOTH) for time in range(20)]
    [support] = read_supports([(0, create_mask("first", 0))], video=FrameSource(frames))
    options = StageOptions(True, True, QUALITY, "auto")
    arguments = ColorDetector([support]), [support], options, tqdm(disable=True), ResumePoint()
    with pytest.warns(UserWarning, match="Object 1 has no mask from the start to the end"):
        first, *_ = StagedRun(ColorRunner(), *arguments).segment(frames[15:], is_reiterable=True)
    assert list_found(first.ids, 15) == set(BOTH)


def test_every_frame_of_a_long_track_may_have_a_mask():
    frames = [render(time, *BOTH) for time in range(300)]
    expected = [create_mask("second", time) for time in range(300)]
    np.testing.assert_array_equal(list(segment(frames, list(enumerate(expected)))), expected)
