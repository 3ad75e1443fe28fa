"""The contract between a task and the training loop."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from mmc_jax.layers.dropout import DropoutKeys

type Batch = Mapping[str, Any]  # Arrays whose first axis is the batch.
type BatchReader = Callable[[range], Iterator[Batch]]  # Reads a range of zero-based steps.


class StepOutputs(NamedTuple):
    metrics: dict[str, Array]  # Scalars, which the loop averages between summaries.
    predictions: Array  # The first axis is the batch.


class Task(Protocol):
    @property
    def trainable(self) -> nnx.filterlib.Filter:
        """Selects the variables that the optimiser updates."""

    def annotate_batch(self, batch: Batch) -> Batch:
        """Adds per-example values that depend on the global batch. Runs under `jax.jit`."""

    def compute_loss(
        self, model: Any, batch: Batch, dropout: DropoutKeys
    ) -> tuple[Array, StepOutputs]:
        """Returns the mean loss over `batch`. Runs under `jax.jit`."""

    def render_predictions(self, example: Batch, predictions: Any) -> Any:
        """Returns a uint8 RGB image of one example and its predictions. Runs on the host."""


def compute_mean_j(predicted: Array, truth: Array) -> Array:
    """The metric that every task reports, as a percentage over boolean frames."""
    intersection = (predicted & truth).sum(axis=(-2, -1))
    union = (predicted | truth).sum(axis=(-2, -1))
    return 100 * jnp.where(union > 0, intersection / jnp.maximum(union, 1), 1).mean()
