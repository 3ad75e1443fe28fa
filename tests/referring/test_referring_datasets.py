"""`prepare` and `eval` on each benchmark's layout."""

import json
import shutil
import zipfile

import numpy as np
import pytest
from PIL import Image

from mmc_jax.data_pipelines.datasets import prepare_dataset
from mmc_jax.data_pipelines.generated_sentences import render_video
from mmc_jax.data_pipelines.ref_davis import TEXT_FILENAMES
from mmc_jax.errors import InputError
from mmc_jax.evaluation.referring import ReferringEvaluator
from mmc_jax.evaluation.referring_scores import DavisScorer, summarize_rows
from mmc_jax.evaluation.submission import write_submission
from mmc_jax.inference.sub_videos import FrameLogits
from mmc_jax.media.masks import write_mask
from mmc_jax.tasks.expressions import Expression, select_split
from tests.support import edit_json, read_json, read_png, save_image

pytestmark = pytest.mark.xdist_group("sentences")
FRAMES, MASKS, _ = render_video([0])
STEMS = ["00000", "00005", "00010"]


@pytest.fixture
def prepare(tmp_path):
    return lambda name, source: (
        "prepare",
        name,
        "--source",
        source,
        "--data_dir",
        tmp_path / "data",
    )


@pytest.fixture
def evaluate(text_model_directory, tmp_path):
    def create_command(name, split):
        settings = f"data.name={name}", f"data.data_dir={tmp_path / 'data'}", f"eval.split={split}"
        paths = "--model", text_model_directory, "--workdir", tmp_path / "run"
        return "eval", "--config=sentences", *(f"--config.{x}" for x in settings), *paths

    return create_command


def write_video(frame_directory, mask_directory=None):
    for stem, frame, masks in zip(STEMS, FRAMES, MASKS.swapaxes(0, 1), strict=False):
        save_image(frame_directory / f"{stem}.jpg", frame)
        if mask_directory:
            mask_directory.mkdir(parents=True, exist_ok=True)
            write_mask(mask_directory / f"{stem}.png", (masks[0] + 2 * masks[1]).astype(np.uint8))


def write_youtube_split(source, split, names):
    expressions = {"0": {"exp": "the disc"} | ({"obj_id": "2"} if split == "train" else {})}
    (directory := source / "meta_expressions" / split).mkdir(parents=True, exist_ok=True)
    videos = {name: {"frames": STEMS, "expressions": expressions} for name in names}
    (directory / "meta_expressions.json").write_text(json.dumps({"videos": videos}))


@pytest.fixture
def youtube_source(tmp_path):
    source = tmp_path / "youtube"
    write_youtube_split(source, "train", ["a"])
    write_youtube_split(source, "valid", ["b"])
    write_video(source / "train/JPEGImages/a", source / "train/Annotations/a")
    write_video(source / "valid/JPEGImages/b")
    return source


@pytest.fixture
def davis_source(tmp_path):
    root = tmp_path / "davis/DAVIS"
    write_video(
        root / "JPEGImages/480p/classic-car", root / "Annotations_unsupervised/480p/classic-car"
    )
    for directory in (root / "ImageSets/2017", root.parent / "davis_text_annotations"):
        directory.mkdir(parents=True)
    (root / "ImageSets/2017/val.txt").write_text("classic-car\n")
    for name in TEXT_FILENAMES:
        lines = 'clasic-car 1 "a café disc"\r\nclasic-car 2 "the disc"\r\n'
        (root.parent / "davis_text_annotations" / name).write_bytes(lines.encode("latin-1"))
    return root.parent


def test_mevis_scores_are_those_of_the_saved_masks(
    mevis_source, prepare, evaluate, tmp_path, run_cli
):
    output = run_cli(*prepare("mevis", mevis_source), "--export_masks", tmp_path / "truth")
    assert "valid: 2 videos and 12 expressions, without masks" in output
    output = run_cli(*evaluate("mevis", "valid_u"), "--save_predictions")

    scores = []
    for index in range(2):
        _, masks, sentences = render_video([1, index])
        for name, (_, discs) in sentences.items():
            for time, expected in enumerate(masks[discs].any(axis=0)):
                path = f"video_{index:04d}/{name}/{time:05d}.png"
                np.testing.assert_array_equal(
                    read_png(tmp_path / "truth/valid_u" / path), 255 * expected
                )
                actual = read_png(tmp_path / "run/predictions" / path) > 0
                scores.append(100 * (actual & expected).sum() / (actual | expected).sum())
    assert np.mean(scores) > 1
    assert read_json(tmp_path / "run/metrics.json")["metrics"]["j"] == pytest.approx(
        np.mean(scores)
    )
    for text in (output, report := run_cli("report", tmp_path / "run")):
        [row] = [line for line in text.splitlines() if f" {np.mean(scores):.1f} " in line]
        assert all(
            x in row for x in ("valid_u", "not the 2023 release", "2 / 12", "non_continuous, 3")
        )
    assert all(score in report for score in ("54.47", "48.92"))


def test_interrupted_run_resumes_to_a_whole_submission(
    mevis_source, prepare, evaluate, tmp_path, run_cli, run_failing_cli, monkeypatch
):
    names, score_video = [], ReferringEvaluator._score_video

    def interrupt_the_second_call(self, segmenter, video):
        names.append(video.name)
        if len(names) == 2:
            raise InputError("Interrupted.")
        return score_video(self, segmenter, video)

    monkeypatch.setattr(ReferringEvaluator, "_score_video", interrupt_the_second_call)
    run_cli(*prepare("mevis", mevis_source))
    run_failing_cli(*evaluate("mevis", "valid"))
    assert not (tmp_path / "run/submission.zip").exists()
    run_cli(*evaluate("mevis", "valid"))

    assert names[2:] == names[1:2]
    with zipfile.ZipFile(tmp_path / "run/submission.zip") as archive:
        assert len(set(archive.namelist())) == 2 * 6 * 6
        with Image.open(archive.open("video_0001/plural_left/00002.png")) as image:
            assert (image.mode, image.size, set(np.unique(image))) == ("L", (128, 128), {0, 255})


@pytest.mark.parametrize("size", [None, (64, 128)])
def test_submission_refuses_a_missing_or_misshapen_mask(size, youtube_source, tmp_path):
    index = prepare_dataset("ref_youtube_vos", youtube_source, tmp_path / "data")
    for stem, shape in zip(STEMS, [(128, 128), (128, 128), size], strict=True):
        if shape:
            save_image(tmp_path / f"masks/b/0/{stem}.png", np.zeros(shape, np.uint8))
    split = select_split(index.metadata, "valid", "")
    with pytest.raises(InputError, match=r"00010\.png is missing, or is no greyscale PNG of 128"):
        write_submission(tmp_path / "a.zip", tmp_path / "masks", index.catalog, split, "mevis")
    assert not (tmp_path / "a.zip").exists()


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:200])


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("mask_dict.json", truncate_file, "ownload"),
        ("mask_dict.json", lambda path: path.unlink(), "does not exist"),
        (
            "mask_dict.json",
            lambda path: edit_json(path, lambda x: x["1"].pop()),
            "5 masks for the annotation 1",
        ),
        (
            "mask_dict.json",
            lambda path: edit_json(path, lambda x: x["1"][0].update(size=[64, 256])),
            "invalid mask",
        ),
        (
            "meta_expressions.json",
            lambda path: path.write_text('{"videos": {"a": {"objects": {}}}}'),
            "'expressions'",
        ),
        (
            "meta_expressions.json",
            lambda path: edit_json(
                path, lambda x: x["videos"].update({"../a": x["videos"]["video_0000"]})
            ),
            "../a",
        ),
    ],
)
def test_damaged_mevis_file_is_named(name, damage, message, mevis_source, prepare, run_failing_cli):
    damage(mevis_source / "train" / name)
    output = run_failing_cli(*prepare("mevis", mevis_source))
    assert name in output
    assert message in output


def test_expression_without_a_target_is_scored_against_empty_masks(
    mevis_source, prepare, tmp_path, run_cli
):
    def remove_target(content):
        content["videos"]["video_0000"]["expressions"]["plural_left"]["anno_id"] = []

    edit_json(mevis_source / "valid_u/meta_expressions.json", remove_target)
    run_cli(*prepare("mevis", mevis_source), "--export_masks", tmp_path / "truth")
    assert not read_png(tmp_path / "truth/valid_u/video_0000/plural_left/00000.png").any()


@pytest.mark.parametrize("has_test_split", [False, True])
def test_both_youtube_releases_give_the_same_submission(
    has_test_split, youtube_source, prepare, evaluate, tmp_path, run_cli
):
    if has_test_split:
        write_youtube_split(youtube_source, "valid", ["b", "c"])
        write_youtube_split(youtube_source, "test", ["c"])
    output = run_cli(
        *prepare("ref_youtube_vos", youtube_source), "--export_masks", tmp_path / "truth"
    )
    assert "valid: 1 videos" in output
    np.testing.assert_array_equal(read_png(tmp_path / "truth/train/a/0/00005.png") > 0, MASKS[1, 1])
    run_cli(*evaluate("ref_youtube_vos", "valid"))
    with zipfile.ZipFile(tmp_path / "run/submission.zip") as archive:
        assert archive.namelist() == [f"Annotations/b/0/{stem}.png" for stem in STEMS]


def test_real_youtube_metadata_is_read(external_data, prepare, tmp_path, run_cli):
    source = shutil.copytree(
        external_data / "data/annotation_samples/ref_youtube_vos/meta_expressions",
        tmp_path / "a/meta_expressions",
    ).parent
    videos = read_json(source / "meta_expressions/valid/meta_expressions.json")["videos"]
    for name, video in videos.items():
        for stem in video["frames"]:
            save_image(source / f"valid/JPEGImages/{name}/{stem}.jpg", FRAMES[0])
    count = sum(len(video["expressions"]) for video in videos.values())
    assert f"{len(videos)} videos and {count} expressions" in run_cli(
        *prepare("ref_youtube_vos", source)
    )


def test_palette_mask_of_another_size_is_refused(youtube_source, prepare, run_failing_cli):
    write_mask(youtube_source / "train/Annotations/a/00005.png", np.zeros((64, 64), np.uint8))
    assert "00005.png is 64x64" in run_failing_cli(*prepare("ref_youtube_vos", youtube_source))


def test_davis_prints_four_sets_and_their_mean(davis_source, prepare, evaluate, tmp_path, run_cli):
    index = prepare_dataset("ref_davis", davis_source, tmp_path / "data")
    [video] = select_split(index.metadata, "valid", "").videos
    assert video.expressions[::5] == [
        Expression("0", "a café disc", [1], 0),
        Expression("5", "the disc", [2], 1),
    ]
    output = run_cli(*evaluate("ref_davis", "valid"), "--save_predictions")
    assert (output.count("Ref-DAVIS17"), output.count("annotator")) == (5, 4)
    assert read_png(tmp_path / "run/predictions/classic-car/set_3/00010.png").max() <= 2


def test_davis_never_substitutes_other_annotations(davis_source, prepare, run_failing_cli):
    (davis_source / "DAVIS/Annotations_unsupervised").rename(davis_source / "DAVIS/Annotations")
    assert "DAVIS-2017-Unsupervised-trainval-480p.zip" in run_failing_cli(
        *prepare("ref_davis", davis_source)
    )


def test_davis_merges_objects_and_matches_them_in_any_order():
    columns = np.tile(np.arange(8), (8, 1))
    objects = {1: columns < 2, 2: (columns >= 4) & (columns < 7), 255: columns == 7}
    # In set 0, the sentences' objects are swapped. In set 1, one of them is missed.
    logits = [np.where(columns >= 4, 9, -9), np.where(columns < 2, 9, 2 * (columns >= 4) - 1)]
    logits += np.where(columns < 2, 9, -9), np.full((8, 8), -9)
    scorer = DavisScorer([Expression(str(i), "", [1 + i % 2], i // 2) for i in range(4)], [1, 2])

    labels = scorer.add_frame(FrameLogits(np.float32(logits), np.ones(4), (8, 8)), objects)

    assert labels["set_0"][0].tolist() == [2, 2, 0, 0, 1, 1, 1, 1]
    summary = summarize_rows(scorer.list_rows())
    assert [x["j"] for x in (*summary["sets"], summary["metrics"])] == [100, 50, 75]
