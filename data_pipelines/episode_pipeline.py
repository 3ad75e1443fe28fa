"""The tf.data pipeline that streams batches of training episodes."""

from collections.abc import Iterator, Sequence

import numpy as np

from mmc_jax.data_pipelines.augmentation import resize_to_canvas, rotate_and_flip
from mmc_jax.data_pipelines.record_index import RecordIndex
from mmc_jax.data_pipelines.records import create_damage_error, decode_frame, read_record
from mmc_jax.data_pipelines.tensorflow_runtime import tf
from mmc_jax.errors import InputError
from mmc_jax.tasks.episodes import EpisodeSampler
from mmc_jax.tasks.preprocessing import Preprocessing
from mmc_jax.tasks.task import Batch

PREFETCHED_BATCHES = 2

# What is needed to read and augment each frame of a step.
_PLAN_SIGNATURE = {
    "path": tf.TensorSpec([None], tf.string),
    "offset": tf.TensorSpec([None], tf.int64),
    "class_id": tf.TensorSpec([None], tf.int64),
    "box": tf.TensorSpec([None, 4], tf.int32),
    "degrees": tf.TensorSpec([None], tf.float32),
    "flip": tf.TensorSpec([None], tf.bool),
}


def read_batches(
    index: RecordIndex,
    sampler: EpisodeSampler,
    preprocessing: Preprocessing,
    batch_indices: Sequence[int],
    steps: range,
    window_length: int = 1,
) -> Iterator[Batch]:
    """Yields, for each of `steps`, the episodes at `batch_indices` as a `FewShotTask` batch."""

    errors: list[InputError] = []  # TensorFlow would report these inside an error of its own.

    def locate_frame(frame: int) -> tuple[str, int]:
        try:
            return index.locate_frame(frame)
        except InputError as error:
            errors.append(error)
            raise

    def plan_step(step: int) -> list[np.ndarray]:
        rows = []
        for batch_index in batch_indices:
            class_id, queries, supports, degrees, flips = sampler.sample(step, batch_index)
            for frame, *augmentation in zip(queries + supports, degrees, flips, strict=True):
                box = preprocessing.get_box(index.catalog.get_frame_size(frame))
                rows.append((*locate_frame(frame), class_id, box, *augmentation))
        columns = zip(zip(*rows, strict=True), _PLAN_SIGNATURE.values(), strict=True)
        return [np.array(column, spec.dtype.as_numpy_dtype) for column, spec in columns]

    # Dataset.from_generator would set glibc's M_TRIM_THRESHOLD for the whole process, after which
    # JAX page-faults on every large buffer.
    @tf.autograph.experimental.do_not_convert
    def create_plan(step: tf.Tensor) -> dict[str, tf.Tensor]:
        dtypes = [spec.dtype for spec in _PLAN_SIGNATURE.values()]
        columns = zip(
            tf.numpy_function(plan_step, [step], dtypes), _PLAN_SIGNATURE.items(), strict=True
        )
        return {name: tf.ensure_shape(column, spec.shape) for column, (name, spec) in columns}

    @tf.autograph.experimental.do_not_convert
    def load_frame(plan: dict[str, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        image, mask = decode_frame(
            read_record(plan["path"], plan["offset"]), plan["class_id"], window_length
        )
        image, mask = resize_to_canvas(image, mask, plan["box"], preprocessing)
        if sampler.max_rotation_degrees or sampler.flip_probability:
            image, mask = rotate_and_flip(image, mask, plan["degrees"], plan["flip"])
        image = image[0] if window_length == 1 else image
        return tf.saturate_cast(tf.round(image), tf.uint8), mask[..., 0]

    dataset = (
        tf.data.Dataset.range(steps.start, steps.stop)
        .map(create_plan)
        .unbatch()
        .map(load_frame, num_parallel_calls=tf.data.AUTOTUNE, deterministic=True)
        .batch(sampler.clip_length + sampler.shots)
        .batch(len(batch_indices))
        .prefetch(PREFETCHED_BATCHES)
    )
    try:
        for images, masks in dataset.as_numpy_iterator():
            yield {
                "query_images": images[:, : sampler.clip_length],
                "query_masks": masks[:, : sampler.clip_length],
                "support_images": images[:, sampler.clip_length :],
                "support_masks": masks[:, sampler.clip_length :],
            }
    except tf.errors.DataLossError as error:
        raise create_damage_error(index, error) from error
    except tf.errors.OpError as error:
        raise (errors[0] if errors else error) from None
