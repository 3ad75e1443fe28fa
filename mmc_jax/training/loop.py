"""The training loop."""

from dataclasses import dataclass, fields
from pathlib import Path

import jax
import numpy as np
import optax
from flax import nnx
from jax.sharding import Mesh

from mmc_jax.errors import InputError, check_minimum
from mmc_jax.tasks.task import BatchReader, Task
from mmc_jax.training.checkpoints import Checkpoints
from mmc_jax.training.step import (
    create_train_state,
    create_train_step,
    get_batch_sharding,
    get_replicated_sharding,
    split_model,
)
from mmc_jax.training.summaries import Summaries


@dataclass(frozen=True)
class Schedule:
    steps: int
    log_every_steps: int
    image_every_steps: int
    checkpoint_every_steps: int

    def __post_init__(self) -> None:
        for field in fields(self):
            check_minimum(f"train.{field.name}", getattr(self, field.name), 1)

    def is_due(self, step: int, interval: int) -> bool:
        return step % interval == 0 or step == self.steps


def train(
    task: Task,
    model: nnx.Module,
    optimizer: optax.GradientTransformation,
    read_batches: BatchReader,
    schedule: Schedule,
    mesh: Mesh,
    seed: int,
    workdir: Path,
) -> nnx.State:
    """Trains from the latest checkpoint in `workdir`, and returns the trainable variables."""
    structure, params, frozen = split_model(model, task)
    frozen = jax.device_put(frozen, get_replicated_sharding(mesh))
    state = create_train_state(params, optimizer, mesh)
    train_step = create_train_step(task, structure, optimizer, mesh, seed)

    with Checkpoints(workdir) as checkpoints:
        start_step = checkpoints.get_latest_step()
        if start_step > schedule.steps:
            raise InputError(
                f"{workdir} has a checkpoint at step {start_step}, beyond the requested "
                f"{schedule.steps} steps. Raise train.steps, or use another --workdir."
            )
        if start_step:
            state = checkpoints.restore(state)

        batches = read_batches(range(start_step, schedule.steps))
        with Summaries(workdir, start_step, schedule.steps) as summaries:
            for step, batch in enumerate(batches, start_step + 1):
                device_batch = jax.device_put(batch, get_batch_sharding(mesh))
                state, outputs = train_step(state, frozen, device_batch)
                metrics = jax.device_get(outputs.metrics)
                if not all(map(np.isfinite, metrics.values())):
                    raise InputError(
                        f"Training diverged at step {step}: the loss is {metrics['loss']} and the "
                        f"gradient norm {metrics['gradient_norm']}. Earlier checkpoints are "
                        "intact. Lower train.learning_rate, and use another --workdir."
                    )
                summaries.add_step(metrics)
                if schedule.is_due(step, schedule.log_every_steps):
                    summaries.write_scalars(step)
                if schedule.is_due(step, schedule.image_every_steps):
                    example = jax.tree.map(lambda values: values[0], batch)
                    image = task.render_predictions(example, np.asarray(outputs.predictions)[0])
                    summaries.write_predictions(step, image)
                if schedule.is_due(step, schedule.checkpoint_every_steps):
                    checkpoints.save(step, state)
    return state.params
