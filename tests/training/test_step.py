import jax
import numpy as np
import optax
import pytest
from flax import nnx

from mmc_jax.errors import InputError
from mmc_jax.tasks.fewshot import FewShotTask
from mmc_jax.training.step import create_mesh, create_train_state, create_train_step
from tests.support import create_stored_model


@pytest.mark.parametrize("variant", ["query", "multigrid"])
def test_step_lowers_for_tpu_with_full_precision_products(variant):
    stored = create_stored_model(variant)
    task, optimizer, mesh = FewShotTask(stored.config.preprocessing), optax.adamw(1), create_mesh(1)
    structure, params, frozen = nnx.split(stored.build_model(), task.trainable, ...)
    batch = {
        f"{role}_{name}": np.zeros((1, 2, 48, 64, *channels), np.uint8)
        for role in ("query", "support")
        for name, channels in (("images", [3]), ("masks", []))
    }
    step = create_train_step(task, structure, optimizer, mesh, seed=0)
    traced = step.trace(create_train_state(params, optimizer, mesh), frozen, batch)

    lines = traced.lower(lowering_platforms=("tpu",)).as_text().splitlines()

    products = [x for x in lines if "stablehlo.dot_general" in x or "stablehlo.convolution" in x]
    assert len(products) > 100
    assert all(line.count("HIGHEST") == 2 for line in products)


def test_indivisible_batch_size_names_the_nearest(monkeypatch):
    monkeypatch.setattr(jax, "device_count", lambda: 4)
    with pytest.raises(InputError, match=r"train\.batch_size is 6.*Use 4 or 8"):
        create_mesh(6)
