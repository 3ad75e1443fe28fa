import json
import shutil

import numpy as np
import pytest
from PIL import Image

from mmc_jax import Segmenter
from mmc_jax.cli.main import main
from mmc_jax.data_pipelines.datasets import open_dataset
from mmc_jax.data_pipelines.records import read_frame
from mmc_jax.tasks.preprocessing import Preprocessing
from tests.support import edit_json, read_tree

pytestmark = pytest.mark.xdist_group("eval")


@pytest.fixture(scope="module")
def command(data_directory, model_directory):
    settings = f"data.data_dir={data_directory}", "eval.runs=2", "eval.shots=3"
    return (
        "eval",
        "--config=quickstart",
        f"--model={model_directory}",
        *(f"--config.{s}" for s in settings),
    )


@pytest.fixture(scope="module")
def workdir(command, tmp_path_factory):
    directory = tmp_path_factory.mktemp("eval")
    assert main([*command, f"--workdir={directory}", "--save_predictions"]) == 0
    return directory


def load_json(path):
    return json.loads(path.read_text())


def read_video(index, name, class_id):
    catalog = index.catalog
    frames = np.flatnonzero(catalog.video_names[catalog.frame_videos] == name)
    return [read_frame(index, int(frame), class_id) for frame in frames]


def read_predictions(workdir, episode, video):
    directory = workdir / f"predictions/run_{episode['run']}/class_{episode['class_id']}" / video
    return [np.asarray(Image.open(path)) > 0 for path in sorted(directory.iterdir())]


@pytest.mark.parametrize("protocol", ["original", "danet", "segment"])
def test_scores_equal_those_of_the_saved_predictions(
    protocol, command, data_directory, tmp_path, run_cli
):
    run_cli(
        *command, "--workdir", tmp_path, "--save_predictions", f"--config.eval.protocol={protocol}"
    )
    index = open_dataset("generated_videos", data_directory)
    result = load_json(tmp_path / "metrics.json")
    assert result["evaluation"]["scoring_size"] == ([48, 64] if protocol == "danet" else "original")
    classes = {entry["id"]: entry for entry in result["classes"]}
    assert list(classes) == [1, 5, 9, 13]
    for episode in load_json(tmp_path / "episodes.json")["episodes"]:
        truth, predicted = [], []
        for video in episode["queries"]:
            truth += [mask for _, mask in read_video(index, video, episode["class_id"])]
            predicted += read_predictions(tmp_path, episode, video)
        if protocol == "danet":
            truth = [Preprocessing((48, 64)).resize_mask(mask, erode=True) for mask in truth]
        intersection, union = (
            f(truth, predicted).sum((1, 2)) for f in (np.logical_and, np.logical_or)
        )
        metrics = classes[episode["class_id"]]["metrics"]
        actual = [metrics[name]["runs"][episode["run"]] / 100 for name in ("mean_j", "pooled_miou")]
        assert actual == pytest.approx(
            [np.mean(intersection / union), intersection.sum() / union.sum()]
        )
    assert result["metrics"]["mean_j"]["mean"] > 0


def test_eval_predicts_what_segment_predicts(workdir, data_directory, model_directory):
    index = open_dataset("generated_videos", data_directory)
    episode = load_json(workdir / "episodes.json")["episodes"][-1]
    class_id, video = episode["class_id"], episode["queries"][0]
    supports = [
        read_video(index, name, class_id)[int(frame)] for name, frame in episode["supports"]
    ]
    frames = [image for image, _ in read_video(index, video, class_id)]
    masks = Segmenter.from_pretrained(model_directory).segment_video(frames, supports)
    np.testing.assert_array_equal(list(masks), read_predictions(workdir, episode, video))


def test_saved_episodes_replay_and_the_earlier_result_is_kept(command, workdir, tmp_path, run_cli):
    copy = shutil.copytree(workdir, tmp_path / "copy")
    run_cli(
        *command, "--workdir", copy, "--config.eval.seed=5", "--episodes", copy / "episodes.json"
    )
    assert (
        load_json(copy / "metrics.json")["classes"]
        == load_json(workdir / "metrics.json")["classes"]
    )
    assert read_tree(copy / "earlier_evaluations/1") == read_tree(workdir)
    assert not (copy / "predictions").exists()
    assert "replayed from episodes.json" in run_cli("report", workdir, copy)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("model.variant=stacked", "model.variant is 'stacked', but the model has 'multigrid'"),
        ("model.backbone=vgg16", "model.backbone is 'vgg16'"),
        ("model.backbone_weights=a/b", "model.backbone_weights is 'a/b'"),
        ("model.clip_length=5", "model.clip_length is 5, but the model has 2"),
        ("data.image_size=96,128", "data.image_size is (96, 128), but the model has (48, 64)"),
        ("data.fold=2", "data.fold is 2, but the model has 1"),
        ("eval.split=valid", "eval.split is 'valid'. Use test"),
        ("eval.protocol=davis", "eval.protocol is 'davis'"),
        ("eval.shots=0", "at least 1"),
    ],
)
def test_mismatched_settings_are_refused(flag, message, command, workdir, run_failing_cli):
    before = read_tree(workdir)
    assert message in run_failing_cli(*command, "--workdir", workdir, f"--config.{flag}")
    assert read_tree(workdir) == before


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda episode: episode.update(class_id=2), "has class 2"),
        (lambda episode: episode.update(queries=["unknown"]), "names the video unknown"),
        (lambda episode: episode["supports"].pop(), "has 2 supports, but eval.shots is 3"),
        (lambda episode: episode["queries"].append(episode["supports"][0][0]), "also a support's"),
        (lambda episode: episode.pop("run"), "the key 'run' is missing"),
    ],
)
def test_invalid_episode_file_is_refused(
    edit, message, command, workdir, tmp_path, run_failing_cli
):
    path = shutil.copyfile(workdir / "episodes.json", tmp_path / "edited.json")
    edit_json(path, lambda content: edit(content["episodes"][0]))
    output = run_failing_cli(*command, "--workdir", tmp_path, "--episodes", path)
    assert message in output
    assert "edited.json" in output
