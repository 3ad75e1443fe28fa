import json

import jax
import numpy as np
import pytest
from flax import nnx

from mmc_jax.benchmark.flops import count_flops
from mmc_jax.models.backbones import BACKBONES


def test_flops_count_loops_and_gradients():
    def compute_loss(matrix, vectors):
        return jax.lax.map(lambda x: x @ matrix, vectors).sum()

    arguments = np.ones((3, 5)), np.ones((7, 2, 3))
    assert count_flops(compute_loss, *arguments) == 7 * 2 * (2 * 3 * 5)
    assert count_flops(jax.value_and_grad(compute_loss), *arguments) == 2 * 7 * 2 * (2 * 3 * 5)


def test_resnet50_has_its_published_multiplications():
    model = nnx.eval_shape(lambda: BACKBONES["resnet50"](rngs=nnx.Rngs(0)))
    flops = count_flops(type(model).__call__, model, np.zeros((1, 224, 224, 3)))
    assert flops / 2 == pytest.approx(4.09e9, rel=0.002)  # As torchvision lists it.


def test_command_prints_and_stores_each_row(tmp_path, run_cli):
    options = ["--config=quickstart:baseline", "--config.eval.runs=1", "--seconds=0"]
    outputs = ["--json", tmp_path / "times.json", "--trace", tmp_path / "traces"]
    work = ["inference", "pipeline", "evaluation"]
    output = run_cli("benchmark", *options, *outputs, "--work", *work)

    result = json.loads((tmp_path / "times.json").read_text())
    assert [row["work"] for row in result["rows"]] == work
    assert result["matrix_flops_per_second"] > 0
    for row in result["rows"]:
        assert f"{1000 * row['seconds_per_unit']:,.1f} ms/{row['unit']}" in output
        assert row["peak_memory_bytes"] > 1e8
    assert "episodes/s per core" in output
    assert len(list((tmp_path / "traces").rglob("*.xplane.pb"))) == len(work)
