"""Random-access reading and decoding of frame records with TensorFlow ops."""

import numpy as np

from mmc_jax.data_pipelines.record_index import RecordIndex
from mmc_jax.data_pipelines.tensorflow_runtime import tf
from mmc_jax.errors import InputError

_FEATURES = {
    "image": tf.io.FixedLenFeature([], tf.string),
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


def decode_frame(record: tf.Tensor, class_id: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the uint8 frame, (h, w, 3), and the 0/1 mask of `class_id`, (h, w, 1)."""
    example = tf.io.parse_single_example(record, _FEATURES)
    # The op also decodes PNG. Its accurate transform gives the pixels that Pillow gives `segment`.
    image = tf.io.decode_jpeg(example["image"], channels=3, dct_method="INTEGER_ACCURATE")
    masks = tf.boolean_mask(example["masks"], example["class_ids"] == class_id)
    return image, tf.cond(
        tf.size(masks) > 0,
        lambda: tf.io.decode_png(masks[0], channels=1),
        lambda: tf.zeros_like(image[..., :1]),
    )


def create_damage_error(index: RecordIndex, error: Exception) -> InputError:
    directory = index.shard_paths[0].parent
    return InputError(
        f"A record in {directory} is damaged ({type(error).__name__}). Copy the dataset again, or "
        "delete that directory and run `prepare` again."
    )


@tf.function(
    input_signature=[tf.TensorSpec([], dtype) for dtype in (tf.string, tf.int64, tf.int64)],
    autograph=False,
)
def _read_and_decode(path: tf.Tensor, offset: tf.Tensor, class_id: tf.Tensor) -> tuple:
    return decode_frame(read_record(path, offset), class_id)


def read_frame(index: RecordIndex, frame_id: int, class_id: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns one frame at its original size, and the boolean mask of `class_id`."""
    try:
        image, mask = _read_and_decode(*index.locate_frame(frame_id), class_id)
    except tf.errors.DataLossError as error:
        raise create_damage_error(index, error) from error
    return image.numpy(), mask.numpy()[..., 0] > 0
