"""The pretrained model on real video. These tests download DINOv2 and SAM 2.1."""

import json
import re
import shutil
from itertools import islice

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient
from PIL import Image

from mmc_jax import Segmenter
from mmc_jax.data_pipelines import generated_videos
from mmc_jax.inference.journal import resume_results
from mmc_jax.inference.tracking import staged_run
from mmc_jax.weights.model_directory import load_model
from tests.support import ROOT, read_json, read_png

pytestmark = [pytest.mark.xdist_group("pretrained"), pytest.mark.usefixtures("optimized_programs")]


@pytest.fixture
def davis_subset(external_data, tmp_path):
    """The first four frames of two videos of cars and one of a bird."""
    for directory, suffix in (("JPEGImages", "jpg"), ("Annotations", "png")):
        for video in ("car-turn", "drift-turn", "flamingo"):
            (tmp_path / directory / video).mkdir(parents=True)
            for index in range(4):
                name = f"{directory}/{video}/{4 * index:05d}.{suffix}"
                shutil.copyfile(external_data / "data/davis_dev" / name, tmp_path / name)
    return tmp_path


def test_eval_scores_both_uses_and_an_absent_class(davis_subset, run_cli):
    supports = {
        "first-frame": [["drift-turn", "00008"]],
        "other-video": [["car-turn", "00000"], ["car-turn", "00012"]],
        "absent": [["flamingo", "00000"]],
    }
    episodes = [{"protocol": p, "query": "drift-turn", "supports": s} for p, s in supports.items()]
    (davis_subset / "episodes.json").write_text(json.dumps(episodes))
    workdir = davis_subset / "run"
    options = (
        "--config=coco",
        "--config.eval.quality=fast",
        "--model=pretrained",
        "--save_predictions",
    )

    run_cli("eval", *options, "--episodes", davis_subset / "episodes.json", "--workdir", workdir)

    scores = json.loads((workdir / "metrics.json").read_text())["protocols"]
    assert scores["first-frame"]["mean_j"] > 80
    assert scores["other-video"]["mean_j"] > 80
    assert (scores["absent"]["missed_frames"], scores["first-frame"]["object_frames"]) == (4, 3)
    assert "other-video" in run_cli("report", workdir)

    for source, target in (
        ("JPEGImages/drift-turn/00008.jpg", "images/a.jpg"),
        ("Annotations/drift-turn/00008.png", "masks/a.png"),
    ):
        (davis_subset / "support" / target).parent.mkdir(parents=True)
        shutil.copyfile(davis_subset / source, davis_subset / "support" / target)
    inputs = davis_subset / "JPEGImages/drift-turn", "--support", davis_subset / "support"
    run_cli("segment", *inputs, "--quality=fast", "--output", davis_subset / "out")
    for path in (workdir / "predictions/0_drift-turn").iterdir():
        np.testing.assert_array_equal(
            Image.open(davis_subset / "out/masks" / path.name), Image.open(path)
        )


def test_prompts_follow_the_object_at_a_lower_frame_rate(davis_subset, run_cli):
    truth = [read_png(x) > 0 for x in sorted((davis_subset / "Annotations/car-turn").iterdir())]
    rows, columns = np.nonzero(truth[1])
    box = f"--box={columns.min()},{rows.min()},{columns.max() + 1},{rows.max() + 1}"
    options = box, "--exclude=5,5", "--at=0.1", "--fps=5", "--quality=fast"

    run_cli(
        "segment", davis_subset / "JPEGImages/car-turn", *options, "--output", davis_subset / "out"
    )

    paths = sorted((davis_subset / "out/masks").iterdir())
    assert [path.stem for path in paths] == ["00000", "00004", "00008"]  # With the prompted one.
    for mask, expected in zip(map(read_png, paths), truth, strict=False):
        assert (mask & expected).sum() / (mask | expected).sum() > 0.85


def test_tracking_resumes_to_the_same_masks(davis_subset, monkeypatch):
    monkeypatch.setattr(staged_run, "WINDOW_LENGTH", 2)
    supports = [(0, davis_subset / "Annotations/drift-turn/00000.png")]
    video = davis_subset / "JPEGImages/drift-turn"
    segmentation = Segmenter.from_pretrained().segment_objects(video, supports, quality="fast")
    expected = [x.ids for [x] in resume_results(davis_subset / "whole", segmentation.segment)]
    next(islice(resume_results(davis_subset / "resumed", segmentation.segment), 1, None))
    resumed = [x.ids for [x] in resume_results(davis_subset / "resumed", segmentation.segment)]
    np.testing.assert_array_equal(resumed, expected)
    assert resumed[3].any()


def test_own_classes_changes_only_the_head_and_scores_the_held_out_video(tmp_path, run_cli):
    generated_videos.write_dataset(tmp_path / "source", video_count=9)
    run_cli("prepare", "youtube_vis", "--source", tmp_path / "source", "--data_dir", tmp_path)
    settings = f"data.data_dir={tmp_path} data.image_size=56,56 train.steps=2 train.batch_size=2"
    options = [f"--config.{x}" for x in (*settings.split(), "eval.protocol=original")]
    for command in ("train", "eval"):
        run_cli(
            command, "--config=own_classes:youtube_vis", *options, "--workdir", tmp_path / "run"
        )

    tuned, original = load_model(tmp_path / "run/model"), load_model("pretrained")
    changed = {name for name, x in tuned.tensors.items() if (x != original.tensors[name]).any()}
    assert {name.split(".")[0] for name in changed} == {"matcher"}
    assert tuned.config.stages == original.config.stages
    for episode in read_json(tmp_path / "run/episodes.json")["episodes"]:
        assert episode["queries"] == ["video_005"] != episode["supports"][0][:1]


def test_notebook_follows_the_rabbit():
    notebook = nbformat.read(ROOT / "docs/tour.ipynb", as_version=4)
    NotebookClient(
        notebook, timeout=600, extra_arguments=["--HistoryManager.enabled=False"]
    ).execute()
    text = "".join(output.get("text", "") for output in notebook.cells[3].outputs)
    areas = [int(x) for x in re.findall(r"(\d+)% of the frame", text)]
    expected = 100 * (read_png(ROOT / "scripts/demo_mask.png") > 0).mean()
    assert areas[0] == round(expected)
    assert areas[0] < areas[1] < areas[2] < 2 * expected  # It leaves its burrow.
