"""The tf.data pipeline that streams batches of training episodes."""

from collections.abc import Iterator, Sequence

from mmc_jax.data_pipelines.augmentation import resize_to_canvas, rotate_and_flip
from mmc_jax.data_pipelines.planned_reading import read_planned_frames
from mmc_jax.data_pipelines.record_index import RecordIndex
from mmc_jax.data_pipelines.records import decode_frame, read_record
from mmc_jax.data_pipelines.tensorflow_runtime import tf
from mmc_jax.tasks.episodes import EpisodeSampler
from mmc_jax.tasks.preprocessing import Preprocessing
from mmc_jax.tasks.task import Batch

# What is needed to read and augment each frame of a step.
_PLAN_SIGNATURE = {
    "path": tf.TensorSpec([], tf.string),
    "offset": tf.TensorSpec([], tf.int64),
    "class_id": tf.TensorSpec([], tf.int64),
    "box": tf.TensorSpec([4], tf.int32),
    "degrees": tf.TensorSpec([], tf.float32),
    "flip": tf.TensorSpec([], tf.bool),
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

    def plan_step(step: int) -> Iterator[tuple]:
        for batch_index in batch_indices:
            class_id, queries, supports, degrees, flips = sampler.sample(step, batch_index)
            for frame, *augmentation in zip(queries + supports, degrees, flips, strict=True):
                box = preprocessing.get_box(index.catalog.get_frame_size(frame))
                yield *index.locate_frame(frame), class_id, box, *augmentation

    def load_frame(plan: dict[str, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        image, mask = decode_frame(
            read_record(plan["path"], plan["offset"]), plan["class_id"], window_length
        )
        image, mask = resize_to_canvas(image, mask, plan["box"], preprocessing)
        if sampler.max_rotation_degrees or sampler.flip_probability:
            image, mask = rotate_and_flip(image, mask, plan["degrees"], plan["flip"])
        image = image[0] if window_length == 1 else image
        return tf.saturate_cast(tf.round(image), tf.uint8), mask[..., 0]

    shape = len(batch_indices), sampler.clip_length + sampler.shots
    for images, masks in read_planned_frames(
        index, steps, plan_step, _PLAN_SIGNATURE, load_frame, shape
    ):
        yield {
            "query_images": images[:, : sampler.clip_length],
            "query_masks": masks[:, : sampler.clip_length],
            "support_images": images[:, sampler.clip_length :],
            "support_masks": masks[:, sampler.clip_length :],
        }
