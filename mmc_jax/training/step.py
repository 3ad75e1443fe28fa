"""The compiled training step. It needs neither TensorFlow nor CLU."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array

from mmc_jax.errors import InputError
from mmc_jax.tasks.task import Batch, StepOutputs, Task

DATA_AXIS = "data"


class TrainState(NamedTuple):
    """Everything that changes during training. Episodes and dropout derive from `step`."""

    step: Array  # The number of completed steps.
    params: nnx.State
    optimizer_state: Any


type TrainStep = Callable[[TrainState, nnx.State, Batch], tuple[TrainState, StepOutputs]]


def create_mesh(batch_size: int) -> Mesh:
    """Returns a data-parallel mesh of all devices."""
    device_count = jax.device_count()
    if batch_size % device_count:
        lower = batch_size // device_count * device_count
        nearest = " or ".join(str(size) for size in (lower, lower + device_count) if size)
        raise InputError(
            f"train.batch_size is {batch_size}, which {device_count} devices cannot share "
            f"equally. Use {nearest}."
        )
    return jax.make_mesh((device_count,), (DATA_AXIS,), axis_types=(AxisType.Auto,))


def get_replicated_sharding(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def get_batch_sharding(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(DATA_AXIS))


def split_model(model: nnx.Module, task: Task) -> tuple[nnx.GraphDef, nnx.State, nnx.State]:
    """Returns the model's structure, its trainable variables and its frozen ones."""
    structure, *states = nnx.split(model, task.trainable, ...)
    return structure, states[0], states[1]


def create_train_state(
    params: nnx.State, optimizer: optax.GradientTransformation, mesh: Mesh
) -> TrainState:
    @partial(jax.jit, out_shardings=get_replicated_sharding(mesh))
    def initialize(params: nnx.State) -> TrainState:
        return TrainState(jnp.zeros((), jnp.int32), params, optimizer.init(params))

    return initialize(jax.tree.map(np.asarray, params))


def compute_gradients(
    task: Task,
    structure: nnx.GraphDef,
    params: nnx.State,
    frozen: nnx.State,
    batch: Batch,
    key: Array,
) -> tuple[nnx.State, StepOutputs]:
    """Returns the gradients of `params`, and the task's outputs with `loss` among the metrics."""

    def compute_loss(params: nnx.State) -> tuple[Array, StepOutputs]:
        model = nnx.merge(structure, params, frozen)
        return task.compute_loss(model, batch, nnx.Rngs(dropout=key))

    (loss, outputs), gradients = jax.value_and_grad(compute_loss, has_aux=True)(params)
    return gradients, outputs._replace(metrics={"loss": loss} | outputs.metrics)


def create_train_step(
    task: Task,
    structure: nnx.GraphDef,
    optimizer: optax.GradientTransformation,
    mesh: Mesh,
    seed: int,
) -> TrainStep:
    """Returns a function of the state, which it donates, the frozen variables and a batch."""
    replicated, sharded = get_replicated_sharding(mesh), get_batch_sharding(mesh)

    @partial(
        jax.jit,
        in_shardings=(replicated, replicated, sharded),
        out_shardings=(replicated, StepOutputs(replicated, sharded)),  # type: ignore[arg-type]
        donate_argnums=0,
    )
    def train_step(
        state: TrainState, frozen: nnx.State, batch: Batch
    ) -> tuple[TrainState, StepOutputs]:
        key = jax.random.fold_in(jax.random.key(seed), state.step)
        gradients, outputs = compute_gradients(task, structure, state.params, frozen, batch, key)
        updates, optimizer_state = optimizer.update(gradients, state.optimizer_state, state.params)
        params = optax.apply_updates(state.params, updates)
        outputs.metrics["gradient_norm"] = optax.tree.norm(gradients)
        return TrainState(state.step + 1, params, optimizer_state), outputs

    return train_step
