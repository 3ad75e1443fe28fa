"""A tf.data pipeline whose frames, and all of their randomness, are planned in Python per step."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

from mmc_jax.data_pipelines.record_index import RecordIndex
from mmc_jax.data_pipelines.records import create_damage_error
from mmc_jax.data_pipelines.tensorflow_runtime import tf
from mmc_jax.errors import InputError

PREFETCHED_BATCHES = 2


def read_planned_frames(
    index: RecordIndex,
    steps: range,
    plan_step: Callable[[int], Iterable[tuple]],
    signature: Mapping[str, tf.TensorSpec],
    load_frame: Callable[[dict[str, tf.Tensor]], tuple[tf.Tensor, ...]],
    batch_shape: tuple[int, int],
) -> Iterator[tuple[np.ndarray, ...]]:
    """`plan_step` yields one row of `signature` per frame. `batch_shape` is examples and frames."""
    errors: list[InputError] = []  # TensorFlow would report these inside an error of its own.

    def create_columns(step: int) -> list[np.ndarray]:
        try:
            columns = zip(zip(*plan_step(int(step)), strict=True), signature.values(), strict=True)
            return [np.array(column, spec.dtype.as_numpy_dtype) for column, spec in columns]
        except InputError as error:
            errors.append(error)
            raise

    # Dataset.from_generator would set glibc's M_TRIM_THRESHOLD for the whole process, after which
    # JAX page-faults on every large buffer.
    def create_plan(step: tf.Tensor) -> dict[str, tf.Tensor]:
        columns = tf.numpy_function(create_columns, [step], [x.dtype for x in signature.values()])
        pairs = zip(signature.items(), columns, strict=True)
        return {
            name: tf.ensure_shape(column, [None, *spec.shape]) for (name, spec), column in pairs
        }

    keep_as_python = tf.autograph.experimental.do_not_convert
    dataset = (
        tf.data.Dataset.range(steps.start, steps.stop)
        .map(keep_as_python(create_plan))
        .unbatch()
        .map(keep_as_python(load_frame), num_parallel_calls=tf.data.AUTOTUNE, deterministic=True)
        .batch(batch_shape[1])
        .batch(batch_shape[0])
        .prefetch(PREFETCHED_BATCHES)
    )
    try:
        yield from dataset.as_numpy_iterator()
    except tf.errors.DataLossError as error:
        raise create_damage_error(index, error) from error
    except tf.errors.OpError as error:
        raise (errors[0] if errors else error) from None
