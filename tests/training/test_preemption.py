import resource
import shutil
import signal
import time

import numpy as np
import pytest

from mmc_jax.cli.main import main
from tests.support import read_tree
from tests.training.clusters import (
    get_command,
    get_latest_step,
    start_processes,
    wait_for_new_checkpoint,
)

pytestmark = pytest.mark.xdist_group("train")


@pytest.mark.parametrize("repeats", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_repeatedly_interrupted_run_ends_with_identical_weights(
    repeats, data_directory, tmp_path, run_cli
):
    workdir, rng = tmp_path / "actual", np.random.default_rng(0)
    command = get_command(data_directory, workdir, train__steps=10**6)
    for number in (signal.SIGKILL, signal.SIGTERM) * repeats:
        with start_processes(command) as [process]:
            wait_for_new_checkpoint(workdir, [process])
            time.sleep(rng.uniform(0, 1))
            process.send_signal(number)
            output = process.expect_status(143 if number == signal.SIGTERM else -number)
        assert (f"Saved step {get_latest_step(workdir)} " in output) == (number == signal.SIGTERM)

    steps = get_latest_step(workdir) + 3
    run_cli(*get_command(data_directory, workdir, train__steps=steps))
    settings = {"train__steps": steps, "train__checkpoint_every_steps": steps}
    run_cli(*get_command(data_directory, tmp_path / "expected", **settings))
    assert read_tree(workdir / "model") == read_tree(tmp_path / "expected/model")


@pytest.fixture(scope="module")
def finished_run(data_directory, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("run")
    assert main(get_command(data_directory, workdir)) == 0
    return workdir


@pytest.fixture
def workdir(finished_run, tmp_path):
    """Has the checkpoints of steps 2 and 4, and no model."""
    return shutil.copytree(finished_run, tmp_path / "run", ignore=shutil.ignore_patterns("model"))


def truncate_checkpoint(directory):
    path = max(directory.rglob("*"), key=lambda path: path.stat().st_size)
    path.write_bytes(path.read_bytes()[:1000])


def test_damaged_checkpoint_is_moved_aside_for_the_previous_one(
    workdir, finished_run, data_directory, run_cli
):
    truncate_checkpoint(workdir / "checkpoints/4")
    (workdir / "checkpoints/6").mkdir()  # As an unfinished save leaves in a bucket.
    run_cli(*get_command(data_directory, workdir))
    assert read_tree(workdir / "model") == read_tree(finished_run / "model")
    assert sorted(x.name[0] for x in (workdir / "damaged_checkpoints").iterdir()) == ["4", "6"]


def test_run_without_a_readable_checkpoint_is_refused(workdir, data_directory, run_failing_cli):
    for step in (2, 4):
        truncate_checkpoint(workdir / f"checkpoints/{step}")
    before = read_tree(workdir)
    assert "no readable checkpoint" in run_failing_cli(*get_command(data_directory, workdir))
    assert read_tree(workdir) == before


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_failed_write_keeps_the_checkpoints(workdir, data_directory, run_cli):
    with start_processes(get_command(data_directory, workdir, train__steps=10**6)) as [process]:
        wait_for_new_checkpoint(workdir, [process])
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (50_000, 50_000))  # Like a full disk.
        output = process.expect_status(1)
    assert "error: Cannot write a checkpoint" in output
    step = get_latest_step(workdir)
    assert step >= 6
    run_cli(*get_command(data_directory, workdir, train__steps=step + 1))
    assert not (workdir / "damaged_checkpoints").exists()
