"""What a task supplies to the `train` command."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import optax
from flax import nnx
from ml_collections import ConfigDict

from mmc_jax.tasks.task import BatchReader, Task
from mmc_jax.training.loop import Schedule
from mmc_jax.weights.any_model import AnyStoredModel


class Recipe(NamedTuple):
    task: Task
    optimizer: optax.GradientTransformation
    schedule: Schedule
    build_model: Callable[[], nnx.Module]
    create_reader: Callable[[Any, list[int]], BatchReader]  # Of the model and the batch indices.
    describe_batch: Callable[[int], str]
    evaluate: Callable[[nnx.State], dict[str, float]]
    update_model: Callable[[nnx.State], AnyStoredModel]
    file_hashes: dict[str, str]  # Of the inputs whose path may change when a run resumes.
    summary: str


def get_schedule(config: ConfigDict, example_count: int) -> Schedule:
    """`example_count` covers all epochs."""
    settings = config.train
    return Schedule(
        math.ceil(example_count / settings.batch_size)
        if settings.steps is None
        else settings.steps,
        settings.log_every_steps,
        settings.image_every_steps,
        settings.checkpoint_every_steps,
        settings.eval_every_steps,
    )
