"""The tf.data pipeline that streams batches of clips and sentences."""

from collections.abc import Iterator, Sequence

import numpy as np

from mmc_jax.data_pipelines.augmentation import adjust_colors
from mmc_jax.data_pipelines.planned_reading import read_planned_frames
from mmc_jax.data_pipelines.record_index import RecordIndex
from mmc_jax.data_pipelines.records import decode_frame, read_record
from mmc_jax.data_pipelines.tensorflow_runtime import tf
from mmc_jax.models.referring.roberta import PADDING_ID
from mmc_jax.tasks.referring_preprocessing import normalize_text
from mmc_jax.tasks.referring_samples import ClipSampler, swap_sides
from mmc_jax.tasks.task import Batch
from mmc_jax.tasks.tokenizer import Tokenizer

# What is needed to read and augment each frame of a step.
_PLAN_SIGNATURE = {
    "path": tf.TensorSpec([], tf.string),
    "offset": tf.TensorSpec([], tf.int64),
    "object_ids": tf.TensorSpec([None], tf.int64),
    "token_ids": tf.TensorSpec([None], tf.int32),
    "crop": tf.TensorSpec([4], tf.int32),
    "size": tf.TensorSpec([2], tf.int32),
    "padded_size": tf.TensorSpec([2], tf.int32),
    "flip": tf.TensorSpec([], tf.bool),
    "colors": tf.TensorSpec([8], tf.float32),
    "box": tf.TensorSpec([4], tf.float32),
}


def read_batches(
    index: RecordIndex,
    sampler: ClipSampler,
    tokenizer: Tokenizer,
    batch_indices: Sequence[int],
    steps: range,
) -> Iterator[Batch]:
    """Yields, for each of `steps`, the samples at `batch_indices` as a `ReferringTask` batch."""
    # These lengths are those of the whole split, so every host and step agrees on them.
    texts = {normalize_text(expression.text) for _, expression in sampler.expressions}
    token_count = max(len(tokenizer.encode(x)) for text in texts for x in (text, swap_sides(text)))
    object_count = max(len(expression.object_ids) for _, expression in sampler.expressions)

    def plan_step(step: int) -> Iterator[tuple]:
        padded_size = sampler.augmentation.get_padded_size(sampler.draw_short_side(step))
        for sample in (sampler.sample(step, batch_index) for batch_index in batch_indices):
            token_ids = tokenizer.encode(sample.text)
            token_ids += [PADDING_ID] * (token_count - len(token_ids))
            shared = np.resize(sample.object_ids, object_count), token_ids, sample.crop, sample.size
            for frame, colors, box in zip(sample.frames, sample.colors, sample.boxes, strict=True):
                yield (
                    *index.locate_frame(frame),
                    *shared,
                    padded_size,
                    sample.is_flipped,
                    colors,
                    box,
                )

    def load_frame(plan: dict[str, tf.Tensor]) -> tuple[tf.Tensor, ...]:
        images, mask = decode_frame(read_record(plan["path"], plan["offset"]), plan["object_ids"])
        image, mask = (
            tf.image.crop_to_bounding_box(x, *tf.unstack(plan["crop"])) for x in (images[0], mask)
        )
        image = tf.image.resize(image, plan["size"], antialias=True)
        if sampler.augmentation.color_probability:
            image = adjust_colors(image, plan["colors"])
        image = tf.saturate_cast(tf.round(image), tf.uint8)
        pixels = tf.concat([image, tf.image.resize(mask, plan["size"], "nearest")], axis=-1)
        pixels = tf.cond(plan["flip"], lambda: pixels[:, ::-1], lambda: pixels)
        pixels = tf.image.pad_to_bounding_box(pixels, 0, 0, *tf.unstack(plan["padded_size"]))
        return pixels[..., :3], pixels[..., 3], plan["box"], plan["size"], plan["token_ids"]

    shape = len(batch_indices), sampler.clip_length
    batches = read_planned_frames(index, steps, plan_step, _PLAN_SIGNATURE, load_frame, shape)
    for frames, masks, boxes, sizes, token_ids in batches:
        yield {
            "frames": frames,
            "masks": masks,
            "boxes": boxes,
            "sizes": sizes[:, 0],
            "token_ids": token_ids[:, 0],
        }
