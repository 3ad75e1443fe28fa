"""The tf.data pipeline that streams batches of training episodes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mmc_jax.data_pipelines.augmentation import resize_to_canvas, rotate_and_flip
from mmc_jax.data_pipelines.record_index import RecordIndex
from mmc_jax.data_pipelines.records import create_damage_error, decode_frame, read_record
from mmc_jax.data_pipelines.tensorflow_runtime import tf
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
    batch_indices: range,
    steps: range,
) -> Iterator[Batch]:
    """Yields, for each of `steps`, the episodes at `batch_indices` as a `FewShotTask` batch."""

    def plan_step(step: int) -> dict[str, Any]:
        rows = []
        for batch_index in batch_indices:
            class_id, queries, supports, degrees, flips = sampler.sample(step, batch_index)
            for frame, *augmentation in zip(queries + supports, degrees, flips, strict=True):
                box = preprocessing.get_box(index.catalog.get_frame_size(frame))
                rows.append((*index.locate_frame(frame), class_id, box, *augmentation))
        return dict(zip(_PLAN_SIGNATURE, map(np.array, zip(*rows, strict=True)), strict=True))

    @tf.autograph.experimental.do_not_convert
    def load_frame(plan: dict[str, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        image, mask = decode_frame(read_record(plan["path"], plan["offset"]), plan["class_id"])
        image, mask = resize_to_canvas(image, mask, plan["box"], preprocessing)
        image, mask = rotate_and_flip(image, mask, plan["degrees"], plan["flip"])
        return tf.saturate_cast(tf.round(image), tf.uint8), mask[..., 0]

    dataset = (
        tf.data.Dataset.from_generator(
            lambda: map(plan_step, steps), output_signature=_PLAN_SIGNATURE
        )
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
