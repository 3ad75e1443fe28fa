"""The training step on shapes alone, for lowering and analysing it without the devices."""

import math
import re
from collections import Counter
from functools import partial
from typing import Any

import jax
import optax

from mmc_jax.benchmark.workloads import TrainingSettings
from mmc_jax.training.sharding import AnyMesh, get_batch_sharding, get_variable_shardings
from mmc_jax.training.step import create_train_step, initialize_state, split_model

_COLLECTIVE = re.compile(
    r" = (.*) (all-reduce|all-gather|all-to-all|reduce-scatter|collective-permute)(?:-start)?\("
)
_SHAPE = re.compile(r"[a-z]+(\d*)\[([\d,]*)\]")


def create_abstract_step(
    settings: TrainingSettings, mesh: AnyMesh
) -> tuple[jax.stages.Wrapped, tuple]:
    """Returns the step and its sharded, abstract arguments."""
    task, optimizer = settings.create_task(), optax.adamw(1e-3)
    structure, params, frozen = split_model(settings.create_abstract_model(), task)

    def describe(x: Any, sharding: jax.NamedSharding) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding)

    variables = jax.eval_shape(partial(initialize_state, optimizer), params), frozen
    variables = jax.tree.map(describe, variables, get_variable_shardings(variables, mesh))
    batch = {
        name: describe(x, get_batch_sharding(mesh)) for name, x in settings.create_batch().items()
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
