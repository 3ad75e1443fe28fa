import dataclasses
import json
import re

import jax
import numpy as np
import optax
import pytest
from jax.sharding import AbstractMesh

from mmc_jax.benchmark.abstract_step import create_abstract_step
from mmc_jax.cli.benchmark import get_settings
from mmc_jax.cli.config_files import load_config
from mmc_jax.errors import InputError
from mmc_jax.layers.computation import use_platform
from mmc_jax.tasks.fewshot import FewShotTask
from mmc_jax.training.sharding import AXES, AXIS_TYPES, check_batch_size, create_mesh
from mmc_jax.training.step import StepOptions, create_train_state, create_train_step, split_model
from tests.support import create_stored_model, mark_slow, run_python

VARIANTS = ("baseline", "query", "stacked", "multigrid")
CONFIGS = ["coco", *(f"{name}:{x}" for name in ("youtube_vis", "quickstart") for x in VARIANTS)]
CONFIGS += (f"a2d:{x}" for x in ("static", "static_dynamic", "multigrid"))
CONFIGS += "motion", "mevis:mutr", "mevis:soc", "sentences"
ONE_CONFIG_PER_TASK = {"coco", "youtube_vis:multigrid", "a2d:static_dynamic", "mevis:soc"}


def export_step(name, shard_count=1, **overrides):
    config = load_config(name, {"train.batch_size": "128"} | overrides)
    mesh = AbstractMesh((64 // shard_count, shard_count), AXES, AXIS_TYPES)
    step, arguments = create_abstract_step(get_settings(config), mesh)
    with use_platform("tpu"):
        return jax.export.export(step, platforms=["tpu", "cuda"])(*arguments)


def list_products(exported):
    return re.findall(r"stablehlo\.(?:dot_general|convolution).*", exported.mlir_module())


@pytest.mark.parametrize("name", mark_slow(CONFIGS, set(CONFIGS) - ONE_CONFIG_PER_TASK))
def test_step_lowers_for_64_accelerators_with_full_precision_products(name):
    exported = export_step(name)
    assert (exported.nr_devices, exported.platforms) == (64, ("tpu", "cuda"))
    assert len(products := list_products(exported)) > 50
    assert all(line.count("HIGHEST") == 2 for line in products)


def test_sharded_bfloat16_step_lowers_and_keeps_float32_variables():
    options = {"dtype": "bfloat16", "train.accumulation_steps": "2", "train.rematerialize": "True"}
    exported = export_step("youtube_vis", 64, **options)
    products = list_products(exported)
    assert all("xbf16>" in line for line in products if "convolution" in line)
    assert any("xbf16>" in line for line in products if "dot_general" in line)
    assert any("HIGHEST" in line for line in products)  # The resizes.
    assert {x.dtype.name for x in exported.out_avals} == {"float32", "int32", "bool"}


def test_data_parallel_step_communicates_only_gradients_and_metrics():
    code = """
import json, jax
from mmc_jax.benchmark.abstract_step import count_collective_bytes, create_abstract_step
from mmc_jax.cli.benchmark import get_settings
from mmc_jax.cli.config_files import load_config
from mmc_jax.layers.computation import use_platform
from mmc_jax.training.sharding import create_mesh
overrides = {"model.dropout_rate": "0.1", "train.accumulation_steps": "2", "train.shots": "2"}
step, arguments = create_abstract_step(get_settings(load_config("quickstart", overrides)), create_mesh())
with use_platform("tpu"):
    compiled = step.lower(*arguments).compile({"xla_backend_optimization_level": 0})
print(json.dumps([count_collective_bytes(compiled), sum(4 * x.size for x in jax.tree.leaves(arguments[0].params))]))
"""  # noqa: E501
    counts, parameter_bytes = json.loads(run_python("-c", code, JAX_NUM_CPU_DEVICES="4"))
    assert list(counts) == ["all-reduce"]
    # A kernel that several products share may be reduced once for each of them.
    assert 0.5 * parameter_bytes < counts["all-reduce"] < 1.5 * parameter_bytes


def test_accumulation_and_rematerialization_do_not_change_the_update():
    stored, rng = create_stored_model("stacked"), np.random.default_rng(0)
    architecture = dataclasses.replace(stored.config.architecture, dropout_rate=0.3)
    config = dataclasses.replace(stored.config, architecture=architecture)
    task, optimizer, mesh = FewShotTask(config.preprocessing), optax.sgd(1), create_mesh()
    structure, params, frozen = split_model(
        dataclasses.replace(stored, config=config).build_model(), task
    )
    batch = {
        f"{role}_{name}": rng.integers(limit, size=(4, 2, 48, 64, *channels), dtype=np.uint8)
        for role in ("query", "support")
        for name, limit, channels in (("images", 256, [3]), ("masks", 2, []))
    }

    def run(options):
        step = create_train_step(task, structure, optimizer, mesh, options)
        state, outputs = step(create_train_state(params, optimizer, mesh), frozen, batch)
        update = jax.tree.map(np.subtract, state.params, params)
        return np.concatenate([x.ravel() for x in jax.tree.leaves(update)]), outputs

    expected, expected_outputs = run(StepOptions())
    actual, outputs = run(StepOptions(accumulation_steps=2, rematerialize=True))

    assert np.linalg.norm(actual - expected) < 1e-3 * np.linalg.norm(expected)
    assert outputs.metrics["loss"] == pytest.approx(float(expected_outputs.metrics["loss"]), 1e-5)
    assert np.mean(outputs.predictions == expected_outputs.predictions) > 0.999


@pytest.mark.parametrize(
    ("batch_size", "accumulation_steps", "expected"),
    [
        (6, 0, "equally. Use 4 or 8."),
        (2, 1, "Use 4."),
        (16, 3, "3 accumulation steps. Use 12 or 24."),
    ],
)
def test_indivisible_batch_size_names_the_nearest(batch_size, accumulation_steps, expected):
    with pytest.raises(InputError, match=re.escape(expected)):
        check_batch_size(batch_size, 4, accumulation_steps)
