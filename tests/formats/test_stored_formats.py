"""v1/ is a workdir written in format version 1. It must stay readable, so never regenerate it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from mmc_jax.weights.model_directory import load_model

OVERRIDES = "model.channels=4,4,8 model.hidden_channels=8 train.steps=400 train.batch_size=1"
ARGUMENTS = ["--config=quickstart", *(f"--config.{setting}" for setting in OVERRIDES.split())]


@pytest.fixture
def workdir(tmp_path):
    return shutil.copytree(Path(__file__).parent / "v1", tmp_path / "v1")


def test_checkpoint_restores_the_weights_of_the_stored_model(workdir, run_cli):
    expected = load_model((workdir / "model").rename(workdir / "stored_model")).tensors
    run_cli("train", *ARGUMENTS, "--workdir", workdir)
    actual = load_model(workdir / "model").tensors
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, atol=1e-6)


def test_model_records_and_episodes_reproduce_the_stored_score(workdir, run_cli):
    def read_score():
        return json.loads((workdir / "metrics.json").read_text())["metrics"]["mean_j"]["mean"]

    expected = read_score()
    assert f"{expected:.1f}" in run_cli("report", workdir)
    run_cli("eval", *ARGUMENTS, "--workdir", workdir, "--episodes", workdir / "episodes.json")
    assert expected > 1
    assert read_score() == pytest.approx(expected, abs=0.01)
