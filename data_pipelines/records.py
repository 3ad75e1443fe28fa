"""Random-access reading and decoding of frame records with TensorFlow ops."""

from collections.abc import Callable
from functools import cache

import numpy as np

from mmc_jax.data_pipelines.record_index import RecordIndex
from mmc_jax.data_pipelines.tensorflow_runtime import tf
from mmc_jax.errors import InputError

_FEATURES = {
    "image": tf.io.FixedLenFeature([], tf.string),
    "following_images": tf.io.FixedLenSequenceFeature([], tf.string, allow_missing=True),
    "class_ids": tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True),
    "masks": tf.io.FixedLenSequenceFeature([], tf.string, allow_missing=True),
}


def read_record(path: tf.Tensor, offset: tf.Tensor) -> tf.Tensor:
    """Returns the record at a byte offset. TFDS has no random access to TFRecords."""
    variant = tf.raw_ops.TFRecordDatasetV2(
        filenames=[path], compression_type="", buffer_size=0, byte_offsets=[offset]
    )
    dataset = tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.string))
    return dataset.take(1).get_single_element()


def decode_frame(
    record: tf.Tensor, class_ids: tf.Tensor, window_length: int = 1
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns uint8 frames, (time, h, w, 3), and the 0/1 union of the classes, (h, w, 1)."""
    example = tf.io.parse_single_example(record, _FEATURES)
    encoded = [
        example["image"],
        *(example["following_images"][i] for i in range(window_length - 1)),
    ]
    # The op also decodes PNG. Its accurate transform gives the pixels that Pillow gives `segment`.
    images = tf.stack(
        [tf.io.decode_jpeg(x, channels=3, dct_method="INTEGER_ACCURATE") for x in encoded]
    )
    is_selected = tf.reduce_any(
        example["class_ids"][:, None] == tf.reshape(class_ids, [-1]), axis=1
    )
    return images, tf.foldl(
        lambda union, encoded: tf.maximum(union, tf.io.decode_png(encoded, channels=1)),
        tf.boolean_mask(example["masks"], is_selected),
        tf.zeros_like(images[0, ..., :1]),
    )


def create_damage_error(index: RecordIndex, error: Exception) -> InputError:
    directory = index.shard_paths[0].parent
    return InputError(
        f"A record in {directory} is damaged ({type(error).__name__}). Copy the dataset again, or "
        "delete that directory and run `prepare` again."
    )


@cache
def _create_reader(window_length: int) -> Callable[..., tuple]:
    return tf.function(
        lambda path, offset, class_id: decode_frame(
            read_record(path, offset), class_id, window_length
        ),
        input_signature=[tf.TensorSpec([], dtype) for dtype in (tf.string, tf.int64, tf.int64)],
        autograph=False,
    )


def read_frame(
    index: RecordIndex, frame_id: int, class_id: int, window_length: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Returns one frame or window at its original size, and the boolean mask of `class_id`."""
    try:
        images, mask = _create_reader(window_length)(*index.locate_frame(frame_id), class_id)
    except tf.errors.DataLossError as error:
        raise create_damage_error(index, error) from error
    return images.numpy()[0 if window_length == 1 else ...], mask.numpy()[..., 0] > 0


def read_objects(index: RecordIndex, frame_id: int) -> dict[int, np.ndarray]:
    """Returns every boolean mask of one frame, by class id."""
    try:
        example = tf.io.parse_single_example(read_record(*index.locate_frame(frame_id)), _FEATURES)
    except tf.errors.DataLossError as error:
        raise create_damage_error(index, error) from error
    pairs = zip(example["class_ids"].numpy().tolist(), example["masks"].numpy(), strict=True)
    return {i: tf.io.decode_png(x, channels=1).numpy()[..., 0] > 0 for i, x in pairs}
