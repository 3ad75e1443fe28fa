"""The training loop. Every process of a run executes it."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import optax
from flax import nnx
from jax.sharding import Mesh

from mmc_jax.errors import InputError, Preempted, check_minimum
from mmc_jax.prefetch import prefetch
from mmc_jax.tasks.task import Batch, BatchReader, StepOutputs, Task
from mmc_jax.training.checkpoints import CheckpointWriter, restore_state
from mmc_jax.training.preemption import watch_for_preemption
from mmc_jax.training.sharding import gather_variables, shard_batch, shard_variables
from mmc_jax.training.step import (
    StepOptions,
    TrainState,
    create_train_state,
    create_train_step,
    split_model,
)
from mmc_jax.training.summaries import Summaries


@dataclass(frozen=True)
class Schedule:
    steps: int
    log_every_steps: int
    image_every_steps: int
    checkpoint_every_steps: int
    eval_every_steps: int = 0  # 0 means never.

    def __post_init__(self) -> None:
        for name in ("steps", "log_every_steps", "image_every_steps", "checkpoint_every_steps"):
            check_minimum(f"train.{name}", getattr(self, name), 1)

    def is_due(self, step: int, interval: int) -> bool:
        return interval > 0 and (step % interval == 0 or step == self.steps)


class _StepResult(NamedTuple):
    step: int
    local_batch: Batch
    outputs: StepOutputs


@dataclass(frozen=True)
class Trainer:
    task: Task
    optimizer: optax.GradientTransformation
    schedule: Schedule
    mesh: Mesh
    options: StepOptions
    read_batches: BatchReader  # Reads this process's examples.
    describe_batch: Callable[[int], str]  # Names the global batch of a zero-based step.
    evaluate: Callable[[nnx.State], dict[str, float]]

    def train(
        self, model: nnx.Module, workdir: Path, check_ownership: Callable[[], None]
    ) -> nnx.State:
        """Trains from the latest checkpoint in `workdir`, and returns the trainable variables."""
        schedule, (structure, params, frozen) = self.schedule, split_model(model, self.task)
        state, frozen = self._restore(params, workdir), shard_variables(frozen, self.mesh)
        start_step = int(state.step)
        train_step = create_train_step(
            self.task, structure, self.optimizer, self.mesh, self.options
        )
        unchecked: list[_StepResult] = []
        with (
            watch_for_preemption() as is_preempted,
            CheckpointWriter(workdir, check_ownership) as checkpoints,
            Summaries(workdir, start_step, schedule.steps) as summaries,
            closing(prefetch(self._read_to_devices(start_step))) as batches,
        ):
            for step, (local_batch, batch) in enumerate(batches, start_step + 1):
                state, outputs = train_step(state, frozen, batch)
                unchecked.append(_StepResult(step, local_batch, outputs))
                must_stop = is_preempted(step)
                evaluates = schedule.is_due(step, schedule.eval_every_steps)
                saves = evaluates or schedule.is_due(step, schedule.checkpoint_every_steps)
                # Results are read one step late, so that the devices never wait for the host.
                while len(unchecked) > (0 if saves or must_stop else 1):
                    self._record(unchecked.pop(0), summaries)
                if saves or must_stop:
                    checkpoints.save(step, state)
                if must_stop:
                    break
                if evaluates:
                    scores = self.evaluate(gather_variables(state.params, self.mesh))
                    summaries.write_scores(step, scores)
        if (step := int(state.step)) < schedule.steps:
            raise Preempted(f"Saved step {step} after SIGTERM. The same command resumes the run.")
        check_ownership()
        return gather_variables(state.params, self.mesh)

    def _restore(self, params: nnx.State, workdir: Path) -> TrainState:
        initial = create_train_state(params, self.optimizer, self.mesh)
        if (state := restore_state(workdir, initial)) is None:
            return initial
        if state.step > self.schedule.steps:
            raise InputError(
                f"{workdir} has a checkpoint at step {state.step}, beyond the requested "
                f"{self.schedule.steps} steps. Raise train.steps, or use another --workdir."
            )
        return shard_variables(state, self.mesh)

    def _read_to_devices(self, start_step: int) -> Iterator[tuple[Batch, Batch]]:
        for local_batch in self.read_batches(range(start_step, self.schedule.steps)):
            yield local_batch, shard_batch(local_batch, self.mesh)

    def _record(self, result: _StepResult, summaries: Summaries) -> None:
        step, metrics = result.step, jax.device_get(result.outputs.metrics)
        if not all(map(np.isfinite, metrics.values())):
            raise InputError(
                f"Training diverged at step {step}: the loss is {metrics['loss']} and the gradient "
                f"norm {metrics['gradient_norm']}. Its episodes:\n{self.describe_batch(step - 1)}\n"
                "Earlier checkpoints are intact. Check those episodes, or lower "
                "train.learning_rate in another --workdir."
            )
        summaries.add_step(metrics)
        if self.schedule.is_due(step, self.schedule.log_every_steps):
            summaries.write_scalars(step)
        if self.schedule.is_due(step, self.schedule.image_every_steps):
            shards = result.outputs.predictions.addressable_shards
            predictions = np.asarray(min(shards, key=lambda x: x.index[0].start or 0).data)
            example = jax.tree.map(lambda values: values[0], result.local_batch)
            summaries.write_predictions(step, self.task.render_predictions(example, predictions[0]))
