"""The pretrained model on real video. These tests download DINOv2 and SAM 2.1."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

pytestmark = pytest.mark.xdist_group("pretrained")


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
