import json
import re
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

from mmc_jax.cli.config_files import load_config
from mmc_jax.cli.fewshot.training import create_recipe
from mmc_jax.cli.main import main
from mmc_jax.training.locking import lock_workdir
from mmc_jax.training.summaries import Summaries
from tests.support import read_tree
from tests.training.clusters import get_command, read_summaries

pytestmark = pytest.mark.xdist_group("train")


@pytest.fixture(scope="module")
def finished_run(data_directory, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("run")
    assert main(get_command(data_directory, workdir)) == 0
    return workdir


def test_model_directory_records_how_it_was_trained(finished_run):
    config = json.loads((finished_run / "model/config.json").read_text())
    assert (config["format_version"], config["task"]) == (1, "fewshot")
    assert config["architecture"]["variant"] == "multigrid"
    assert config["architecture"]["support_masking"] == "features"
    assert config["preprocessing"]["image_size"] == [48, 64]
    assert config["backbone_weights"]["kind"] == "random"
    training = config["training"]
    assert (training["fold"], training["steps"]) == (1, 4)
    assert "last" in training["checkpoint"]
    assert len(training["classes"]) == 12
    assert not {"hue_000", "hue_090", "hue_180", "hue_270"} & set(training["classes"])


def test_summaries_hold_scalars_and_predicted_masks(finished_run):
    assert len(read_summaries(finished_run, "train/loss")) == 4
    [(width, height, _)] = read_summaries(finished_run, "train/predictions")
    assert (int(height), int(width)) == (2 * 48, 3 * 64)


def test_interrupted_run_resumes_to_identical_weights(
    finished_run, data_directory, tmp_path, run_failing_cli, capsys, monkeypatch
):
    def interrupt_at_step_3(self, step):
        if step == 3:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Summaries, "write_scalars", interrupt_at_step_3)
        run_failing_cli(*get_command(data_directory, tmp_path))
    assert not (tmp_path / "model").exists()
    (tmp_path / "checkpoints/4.orbax-checkpoint-tmp").mkdir()  # As SIGKILL during a save leaves.
    (tmp_path / "model/.incomplete-0").mkdir(parents=True)
    (tmp_path / "model/.incomplete-0/model.safetensors").write_bytes(b"")

    assert main(get_command(data_directory, tmp_path)) == 0

    assert read_tree(tmp_path / "model") == read_tree(finished_run / "model")
    progress = capsys.readouterr().err
    assert "2/4 [" in progress
    assert "1/4 [" not in progress
    assert "<00:" in progress  # The time left.


def test_finished_run_exits_unchanged(finished_run, data_directory, run_cli):
    before = read_tree(finished_run)
    assert "finished" in run_cli(*get_command(data_directory, finished_run, eval__shots=1))
    assert read_tree(finished_run) == before


def test_longer_run_continues(finished_run, data_directory, tmp_path, run_cli):
    workdir = shutil.copytree(finished_run, tmp_path / "run")
    run_cli(*get_command(data_directory, workdir, train__steps=5))
    assert len(read_summaries(workdir, "train/loss")) == 5
    before, after = (
        load_file(path / "model/model.safetensors") for path in (finished_run, workdir)
    )
    changed = {name for name in before if not np.array_equal(before[name], after[name])}
    assert changed == {name for name in before if not name.startswith("backbone.")}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"data__fold": 2}, "data.fold: 1 in the run, 2 now"),
        ({"model__variant": "baseline"}, "model.variant: 'multigrid' in the run, 'baseline' now"),
        ({"train__steps": 3}, "checkpoint at step 4"),
    ],
)
def test_changed_settings_are_refused(
    overrides, message, finished_run, data_directory, run_failing_cli
):
    before = read_tree(finished_run)
    assert message in run_failing_cli(*get_command(data_directory, finished_run, **overrides))
    assert read_tree(finished_run) == before


def test_second_process_in_a_workdir_is_refused(finished_run, data_directory, run_failing_cli):
    with lock_workdir(finished_run):
        assert "Another process" in run_failing_cli(*get_command(data_directory, finished_run))


def test_foreign_model_in_the_workdir_is_kept(
    model_directory, data_directory, tmp_path, run_failing_cli
):
    shutil.copytree(model_directory, tmp_path / "model")
    assert "no training run" in run_failing_cli(*get_command(data_directory, tmp_path))
    assert read_tree(tmp_path / "model") == read_tree(model_directory)


def test_divergence_stops_the_run_without_a_model(
    model_directory, data_directory, tmp_path, run_failing_cli
):
    from safetensors.numpy import save_file

    parent = shutil.copytree(model_directory, tmp_path / "parent")
    tensors = load_file(parent / "model.safetensors")
    for name in ("hpn_learner.decoder1.0.weight", "hpn_learner.decoder2.0.weight"):
        tensors[name] = tensors[name] * 1e30
    save_file(tensors, parent / "model.safetensors")
    command = get_command(data_directory, tmp_path / "run", train__init_from=parent)
    output = run_failing_cli(*command)
    assert "diverged at step 1" in output
    assert len(re.findall(r"\d\. hue_\d+: video_\d+/\d+, .*; supports video_", output)) == 4
    assert not (tmp_path / "run/model").exists()


def test_first_step_from_a_model_is_an_adamw_update(
    model_directory, data_directory, tmp_path, run_cli
):
    """Adam's first step moves a weight by the learning rate, unless its gradient is tiny."""
    run_cli(
        *get_command(data_directory, tmp_path, train__init_from=model_directory, train__steps=1)
    )
    name = "hpn_learner.decoder2.2.bias"
    before, after = (
        load_file(p / "model.safetensors")[name] for p in (model_directory, tmp_path / "model")
    )
    np.testing.assert_allclose(np.abs(after - before), 2e-3, rtol=1e-3)


@pytest.mark.parametrize("training_supports", ["False", "True"])
@pytest.mark.parametrize(("holdout_modulus", "is_reported"), [("0", False), ("40", True)])
def test_summary_reports_an_empty_test_split(
    holdout_modulus, is_reported, training_supports, data_directory, tmp_path
):
    overrides = {"data.data_dir": str(data_directory), "data.holdout_modulus": holdout_modulus}
    overrides["eval.training_supports"] = training_supports
    summary = create_recipe(load_config("quickstart:baseline", overrides), tmp_path).summary
    assert ("`eval` will have nothing to score" in summary) == is_reported
