"""The training step on shapes alone, for lowering and analysing it without the devices."""

import math
import re
from collections import Counter
from functools import partial
from typing import Any

import jax
import numpy as np
import optax

from mmc_jax.benchmark.workloads import Settings, get_batch_shapes
from mmc_jax.tasks.fewshot import FewShotTask
from mmc_jax.training.sharding import AnyMesh, get_batch_sharding, get_variable_shardings
from mmc_jax.training.step import create_train_step, initialize_state, split_model
from mmc_jax.weights.model_directory import create_abstract_model

_COLLECTIVE = re.compile(
    r" = (.*) (all-reduce|all-gather|all-to-all|reduce-scatter|collective-permute)(?:-start)?\("
)
_SHAPE = re.compile(r"[a-z]+(\d*)\[([\d,]*)\]")


def create_abstract_step(settings: Settings, mesh: AnyMesh) -> tuple[jax.stages.Wrapped, tuple]:
    """Returns the step and its sharded, abstract arguments."""
    task, optimizer = FewShotTask(settings.preprocessing), optax.adamw(1e-3)
    structure, params, frozen = split_model(create_abstract_model(settings.architecture), task)

    def describe(x: Any, sharding: jax.NamedSharding) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding)

    variables = jax.eval_shape(partial(initialize_state, optimizer), params), frozen
    variables = jax.tree.map(describe, variables, get_variable_shardings(variables, mesh))
    batch = {
        name: jax.ShapeDtypeStruct(shape, np.uint8, sharding=get_batch_sharding(mesh))
        for name, shape in get_batch_shapes(settings).items()
    }
    step = create_train_step(task, structure, optimizer, mesh, settings.step_options)
    return step, (*variables, batch)


def count_collective_bytes(compiled: jax.stages.Compiled) -> Counter[str]:
    """Sums the results of each kind of collective on one device. A loop's body counts once."""
    counts: Counter[str] = Counter()
    for shapes, kind in _COLLECTIVE.findall(compiled.as_text() or ""):
        for bits, lengths in _SHAPE.findall(shapes):
            size = math.prod(int(length) for length in lengths.split(",") if length)
            counts[kind] += size * int(bits or 8) // 8
    return counts
