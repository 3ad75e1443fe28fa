"""The compiled training step. It needs neither TensorFlow nor CLU."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from einops import rearrange
from flax import nnx
from jax.lax import with_sharding_constraint
from jax.sharding import Mesh
from jaxtyping import Array

from mmc_jax.layers.computation import is_cpu, use_dtype, use_rematerialization
from mmc_jax.layers.dropout import DropoutKeys
from mmc_jax.tasks.task import Batch, StepOutputs, Task
from mmc_jax.training.sharding import (
    AnyMesh,
    get_batch_sharding,
    get_replicated_sharding,
    get_variable_shardings,
    shard_variables,
)


class TrainState(NamedTuple):
    """Everything that changes during training. Episodes and dropout derive from `step`."""

    step: Array  # The number of completed steps.
    params: nnx.State
    optimizer_state: Any


@dataclass(frozen=True)
class StepOptions:
    seed: int = 0
    dtype: str = "float32"
    accumulation_steps: int = 1  # 0 is one example per device on CPU, and otherwise 1.
    rematerialize: bool = False


def split_model(model: nnx.Module, task: Task) -> tuple[nnx.GraphDef, nnx.State, nnx.State]:
    """Returns the model's structure, its trainable variables and its frozen ones."""
    structure, *states = nnx.split(model, task.trainable, ...)
    return structure, states[0], states[1]


def initialize_state(optimizer: optax.GradientTransformation, params: nnx.State) -> TrainState:
    return TrainState(jnp.zeros((), jnp.int32), params, optimizer.init(params))


def create_train_state(
    params: nnx.State, optimizer: optax.GradientTransformation, mesh: Mesh
) -> TrainState:
    initialize, params = partial(initialize_state, optimizer), shard_variables(params, mesh)
    shardings = get_variable_shardings(jax.eval_shape(initialize, params), mesh)
    return jax.jit(initialize, out_shardings=shardings)(params)


def compute_gradients(
    task: Task,
    structure: nnx.GraphDef,
    params: nnx.State,
    frozen: nnx.State,
    batch: Batch,
    keys: Array,
) -> tuple[nnx.State, StepOutputs]:
    """Returns the gradients of `params`, and the task's outputs with `loss` among the metrics.

    `keys` has one dropout key per example.
    """

    def compute_loss(params: nnx.State) -> tuple[Array, StepOutputs]:
        return task.compute_loss(nnx.merge(structure, params, frozen), batch, DropoutKeys(keys))

    (loss, outputs), gradients = jax.value_and_grad(compute_loss, has_aux=True)(params)
    return gradients, outputs._replace(metrics={"loss": loss} | outputs.metrics)


def create_train_step(
    task: Task,
    structure: nnx.GraphDef,
    optimizer: optax.GradientTransformation,
    mesh: AnyMesh,
    options: StepOptions,
) -> jax.stages.Wrapped:
    """Returns a function of the state, which it donates, the frozen variables and a batch."""
    replicated, batch_sharding = get_replicated_sharding(mesh), get_batch_sharding(mesh)

    def shard[T](variables: T) -> T:
        return with_sharding_constraint(variables, get_variable_shardings(variables, mesh))

    def train_step(
        state: TrainState, frozen: nnx.State, batch: Batch
    ) -> tuple[TrainState, StepOutputs]:
        def compute(examples: tuple[Batch, Array]) -> tuple[nnx.State, StepOutputs]:
            # Without these constraints, XLA may gather activations instead of sharded variables.
            params, constants = with_sharding_constraint((state.params, frozen), replicated)
            inputs, keys = with_sharding_constraint(examples, batch_sharding)
            with use_dtype(options.dtype), use_rematerialization(options.rematerialize):
                gradients, outputs = compute_gradients(
                    task, structure, params, constants, inputs, keys
                )
            return shard(gradients), outputs

        step_key = jax.random.fold_in(jax.random.key(options.seed), state.step)
        batch_size = len(jax.tree.leaves(batch)[0])
        # A CPU is fastest with the activations of one example, which fit in its cache.
        count = options.accumulation_steps or (batch_size // mesh.size if is_cpu() else 1)
        keys = jax.vmap(partial(jax.random.fold_in, step_key))(jnp.arange(batch_size))
        gradients, (metrics, predictions) = _average_microbatches(
            compute, (task.annotate_batch(batch), keys), state.params, count
        )
        updates, optimizer_state = optimizer.update(gradients, state.optimizer_state, state.params)
        params = optax.apply_updates(state.params, updates)
        metrics["gradient_norm"] = optax.tree.norm(gradients)
        return shard(TrainState(state.step + 1, params, optimizer_state)), StepOutputs(
            with_sharding_constraint(metrics, replicated),
            with_sharding_constraint(predictions, batch_sharding),
        )

    return jax.jit(train_step, donate_argnums=0)


def _average_microbatches(
    compute: Any, examples: Any, params: nnx.State, count: int
) -> tuple[nnx.State, StepOutputs]:
    if count == 1:
        return compute(examples)

    def add_microbatch(total: nnx.State, microbatch: Any) -> tuple[nnx.State, StepOutputs]:
        gradients, outputs = compute(microbatch)
        return optax.tree.add_scale(total, 1 / count, gradients), outputs

    # A microbatch takes every `count`-th example, so that no example changes its device.
    microbatches = jax.tree.map(
        lambda x: x.reshape(-1, count, *x.shape[1:]).swapaxes(0, 1), examples
    )
    gradients, outputs = jax.lax.scan(add_microbatch, optax.tree.zeros_like(params), microbatches)
    predictions = rearrange(outputs.predictions, "m b ... -> (b m) ...")
    return gradients, StepOutputs(jax.tree.map(jnp.mean, outputs.metrics), predictions)
