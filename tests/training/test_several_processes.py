import json
import shutil
import signal
from functools import partial

import numpy as np
import pytest

from mmc_jax.data_pipelines import generated_videos
from mmc_jax.data_pipelines.datasets import prepare_dataset
from tests.support import read_tree
from tests.training import clusters
from tests.training.clusters import (
    get_latest_step,
    read_summaries,
    run_processes,
    start_processes,
    wait_for_new_checkpoint,
)

pytestmark = pytest.mark.xdist_group("processes")

# Several CPU processes use no compilation cache, so a small model saves minutes.
get_command = partial(clusters.get_command, model__variant="stacked", model__iterations=1)


@pytest.fixture(scope="module")
def mixed_data(tmp_path_factory):
    """Every other video is in portrait and larger, so hosts read different frames and masks."""
    directory = tmp_path_factory.mktemp("mixed")
    contents = []
    for name, size in (("source", (96, 128)), ("portrait", (200, 120))):
        generated_videos.write_dataset(directory / name, 32, size)
        contents.append(json.loads((directory / name / "train.json").read_text()))
    for key, field in (("videos", "id"), ("annotations", "video_id")):
        contents[0][key] = [
            x for parity in (0, 1) for x in contents[parity][key] if x[field] % 2 == parity
        ]
    for video_id in range(1, 33, 2):
        source, target = (
            directory / x / f"JPEGImages/video_{video_id:03d}" for x in ("portrait", "source")
        )
        shutil.copytree(source, target, dirs_exist_ok=True)
    (directory / "source/train.json").write_text(json.dumps(contents[0]))
    prepare_dataset("generated_videos", directory / "source", directory)
    return directory


# Processes, devices in each, and mesh.shard_count.
TOPOLOGIES = [(1, 1, 1), (2, 2, -1), (1, 4, 1), (2, 2, 1), (1, 4, -1), (1, 1, 1)]


@pytest.mark.parametrize(
    "topologies", [TOPOLOGIES[:2], pytest.param(TOPOLOGIES, marks=pytest.mark.slow)]
)
def test_every_topology_gives_the_same_losses_and_resumes_the_previous_one(
    topologies, mixed_data, tmp_path, run_cli
):
    run_cli(*get_command(mixed_data, tmp_path / "expected", train__steps=len(topologies)))

    for step, (process_count, device_count, shard_count) in enumerate(topologies, 1):
        command = get_command(
            mixed_data, tmp_path / "actual", train__steps=step, mesh__shard_count=shard_count
        )
        if device_count == 1:
            run_cli(*command)
        else:
            run_processes(*[command] * process_count, device_count=device_count)

    for tag, tolerance in (("train/loss", 1e-4), ("train/gradient_norm", 1e-3)):
        actual, expected = (read_summaries(tmp_path / x, tag) for x in ("actual", "expected"))
        assert len(actual) == len(topologies)  # Only process 0 writes summaries.
        np.testing.assert_allclose(actual, expected, rtol=tolerance)


def terminate_one_of_two_processes(command, workdir, device_count):
    with start_processes(command, command, device_count=device_count) as processes:
        wait_for_new_checkpoint(workdir, processes)
        processes[1].send_signal(signal.SIGTERM)
        outputs = [process.expect_status(143) for process in processes]
    assert all(f"Saved step {get_latest_step(workdir)} " in output for output in outputs)


def test_signal_to_one_process_saves_a_checkpoint_and_ends_both(mixed_data, tmp_path):
    command = get_command(mixed_data, tmp_path, train__steps=10**6, model__variant="baseline")
    terminate_one_of_two_processes(command, tmp_path, device_count=1)
    assert get_latest_step(tmp_path) >= 2


@pytest.mark.slow
def test_restart_after_signals_to_one_process_gives_identical_weights(mixed_data, tmp_path):
    workdir = tmp_path / "actual"
    command = get_command(mixed_data, workdir, train__steps=10**6)
    terminate_one_of_two_processes(command, workdir, device_count=2)
    with start_processes(command, command, device_count=2) as processes:
        wait_for_new_checkpoint(workdir, processes)
        processes[1].kill()
        assert processes[0].wait(timeout=120) != 0

    settings = {"train__steps": get_latest_step(workdir) + 2, "eval__runs": 1}
    for name, interval in (("expected", 0), ("actual", settings["train__steps"])):
        command = get_command(
            mixed_data, tmp_path / name, train__eval_every_steps=interval, **settings
        )
        run_processes(command, command, device_count=2)

    assert read_tree(workdir / "model") == read_tree(tmp_path / "expected/model")
    run_processes(["eval", *command[1:]])
    expected = json.loads((workdir / "metrics.json").read_text())["metrics"]["mean_j"]["mean"]
    assert read_summaries(workdir, "eval/mean_j") == [pytest.approx(expected)]


def test_evaluation_equals_that_of_one_process(mixed_data, model_directory, tmp_path, run_cli):
    command = ["eval", "--config=quickstart", f"--config.data.data_dir={mixed_data}"]
    command += ["--config.eval.runs=2", "--config.eval.shots=1", "--save_predictions"]
    command += ["--model", model_directory, "--workdir"]
    run_cli(*command, tmp_path / "expected")
    run_processes(*[[*command, tmp_path / "actual"]] * 2, device_count=2)
    assert read_tree(tmp_path / "actual") == read_tree(tmp_path / "expected")
    assert len(read_tree(tmp_path / "actual/predictions")) > 100


def test_workdir_that_is_not_shared_is_refused(mixed_data, tmp_path):
    commands = [get_command(mixed_data, tmp_path / name) for name in ("first", "second")]
    assert "Process 1 cannot see" in run_processes(*commands, status=1)[0]
    assert read_tree(tmp_path) == {}
