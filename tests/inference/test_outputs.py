import csv
import shutil

import numpy as np
import pytest
from pycocotools import mask as coco_mask

from mmc_jax import IncompleteResult, Video
from mmc_jax.inference import outputs
from mmc_jax.inference.detector import Detector
from mmc_jax.inference.instances import InstanceLinker
from mmc_jax.inference.results import FrameObject, FrameResult
from tests.support import create_disc, read_json, read_png, read_tree, save_image, write_video

FRAMES = (
    np.random.default_rng(0).integers(0, 256, (40, 12, 16, 3), np.uint8).repeat(4, 1).repeat(4, 2)
)


@pytest.fixture
def command(model_directory, tmp_path):
    """Its support is a mask without an image, named after frame 2."""
    write_video(tmp_path / "a.mkv", FRAMES)
    save_image(tmp_path / "support/masks/00002.png", create_disc((48, 64), (24, 30), 14))
    return (
        "segment",
        tmp_path / "a.mkv",
        "--model",
        model_directory,
        "--support",
        tmp_path / "support",
        "--output",
    )


def read_rows(directory):
    with (directory / "tracks.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_tables_and_cutouts_describe_the_masks(tmp_path):
    write_video(tmp_path / "a.mp4", FRAMES[:5])
    video, ids = Video(tmp_path / "a.mp4", start=0.3), np.zeros((48, 64), np.uint8)
    ids[10:20, 30:34] = 7
    results = [[FrameResult(0 * ids, {})], [FrameResult(ids, {7: FrameObject(2, 0.75)})]]

    outputs.write_segmentation(
        video, results, {tmp_path: {2: '=cmd("ü", 1)\n'}}, writes_cutouts=True
    )

    [row] = read_rows(tmp_path)
    assert row.pop("label") == '\'=cmd("ü", 1)\n'
    assert " ".join(row.values()) == "00004 4 0.4 7 40 32.0 15.0 30 10 4 10 0.75"
    [entry] = read_json(tmp_path / "results.json")
    absent, present = entry.pop("segmentations")
    assert (entry, absent) == ({"video_id": 1, "id": 7, "category_id": 2, "score": 0.75}, None)
    np.testing.assert_array_equal(coco_mask.decode(present), ids > 0)
    cutout = read_png(tmp_path / "cutouts/00004.png")
    assert (cutout[ids == 0].any(), cutout[ids > 0, 3].min()) == (False, 255)
    np.testing.assert_array_equal(cutout[ids > 0, :3], list(video)[1].pixels[ids > 0])


def test_interrupted_run_continues_to_the_same_results(
    command, tmp_path, run_cli, run_failing_cli, monkeypatch
):
    run_cli(*command, tmp_path / "whole", "--instances")
    segment, counts = Detector.segment, []

    def count_frames(*arguments):
        counts.append(0)
        for result in segment(*arguments):
            counts[-1] += 1
            if len(counts) == 1 and counts[0] == 35:
                raise KeyboardInterrupt
            yield result

    monkeypatch.setattr(Detector, "segment", count_frames)
    run_failing_cli(*command, tmp_path / "resumed", "--instances")
    assert not (tmp_path / "resumed/masks").exists()
    shutil.copytree(tmp_path / "resumed", tmp_path / "changed")
    assert "Continuing" in run_cli(*command, tmp_path / "resumed", "--instances")
    save_image(tmp_path / "support/masks/00002.png", create_disc((48, 64), (24, 30), 9))
    run_cli(*command, tmp_path / "changed", "--instances")

    assert counts == [35, 8, 40]
    assert read_tree(tmp_path / "resumed") == read_tree(tmp_path / "whole")


def test_truncated_video_keeps_its_masks_and_fails(command, tmp_path, run_failing_cli):
    path = tmp_path / "a.mkv"
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    output = run_failing_cli(*command, tmp_path / "out")
    count = len(read_tree(tmp_path / "out/masks"))
    assert 10 < count == len(list(Video(tmp_path / "out/overlay.mp4")))
    for text in (output, read_json(tmp_path / "out/summary.json")["error"]):
        assert f"a.mkv is damaged after {count} frames" in text


def test_part_of_a_video_keeps_its_frame_names_and_times(command, tmp_path, run_cli):
    run_cli(*command, tmp_path / "out", "--start=1", "--end=0:02", "--fps=2")
    assert [(x["frame"], x["time"]) for x in read_rows(tmp_path / "out")] == [
        ("00010", "1.0"),
        ("00015", "1.5"),
    ]
    assert read_json(tmp_path / "out/summary.json")["settings"]["fps"] == 2


def link_discs(centers_by_frame, entry=FrameObject(1, 1.0)):  # noqa: B008
    """Returns the id at each disc's centre."""
    linker, frames = InstanceLinker([1, 2]), []
    for centers in centers_by_frame:
        mask = np.any(
            [np.zeros((90, 700), bool), *(create_disc((90, 700), x, 20) for x in centers)], axis=0
        )
        ids = linker.split_classes(FrameResult(mask.astype(np.uint8), {1: entry})).ids
        np.testing.assert_array_equal(ids > 0, mask)
        frames.append([ids[center] for center in centers])
    return frames


def test_members_keep_their_ids_when_they_touch_and_part():
    gaps = [*range(100, 30, -6), *range(34, 100, 6)]
    frames = link_discs([[(45, 300 - x // 2), (45, 300 + x // 2)] for x in gaps])
    assert (sorted(frames[0]), frames) == ([1, 3], frames[:1] * len(gaps))


def test_member_keeps_its_id_through_a_jump_and_a_short_absence():
    frames = link_discs(
        [[(45, 50)], [(45, 95), (45, 400)], [], [(45, 400), (45, 600)], *[[]] * 31, [(45, 400)]]
    )
    assert [x for x in frames if x] == [[1], [1, 3], [3, 4], [5]]


def test_followed_object_is_not_split():
    assert link_discs([[(45, 50), (45, 400)]], FrameObject(1, 1.0, is_followed=True)) == [[1, 1]]


def test_more_instances_than_ids_end_the_result():
    ids = np.zeros((200, 200), np.uint8)
    ids[::10, ::10] = 1
    with pytest.raises(IncompleteResult, match="more than 254 instances"):
        InstanceLinker([1]).split_classes(FrameResult(ids, {1: FrameObject(1, 1.0)}))
