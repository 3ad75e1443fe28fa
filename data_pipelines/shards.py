"""Writing one TFRecord shard of frames and class masks."""

import io
import pickle
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow_datasets as tfds
from PIL import ExifTags, Image

from mmc_jax.data_pipelines.annotations import AnnotatedVideo
from mmc_jax.data_pipelines.tensorflow_runtime import tf
from mmc_jax.errors import InputError
from mmc_jax.media.images import convert_to_rgb, format_size, open_image


class ShardJob(NamedTuple):
    videos_path: Path  # A pickled list of (video index, video).
    shard_path: Path
    annotation_path: Path  # For error messages.


def create_features() -> tfds.features.FeaturesDict:
    features = {
        "video_index": np.int64,
        "video_name": tfds.features.Text(),
        "frame_index": np.int64,
        "frame_name": tfds.features.Text(),
        "height": np.int64,
        "width": np.int64,
        "image": tfds.features.Image(),  # The source's JPEG bytes, or else a PNG.
        "class_ids": tfds.features.Sequence(np.int64),
        "unmasked_class_ids": tfds.features.Sequence(np.int64),
        "areas": tfds.features.Sequence(np.int64),
        "masks": tfds.features.Sequence(tfds.features.Image(shape=(None, None, 1))),
    }
    return tfds.features.FeaturesDict(features)


def write_shard(job: ShardJob, report_frame: Callable[[], object] = lambda: None) -> None:
    features = create_features()
    frames = (
        (video_index, video, frame_index)
        for video_index, video in pickle.loads(job.videos_path.read_bytes())
        for frame_index in range(len(video.frame_paths))
    )

    def create_example(frame: tuple[int, AnnotatedVideo, int]) -> dict[str, Any]:
        return _create_example(*frame, job.annotation_path)

    with ThreadPoolExecutor() as executor, tf.io.TFRecordWriter(str(job.shard_path)) as writer:
        for example in executor.map(create_example, frames, buffersize=32):
            writer.write(features.serialize_example(example))
            report_frame()


def _create_example(
    video_index: int, video: AnnotatedVideo, frame_index: int, annotation_path: Path
) -> dict[str, Any]:
    path = video.frame_paths[frame_index]
    masks = video.decode_class_masks(frame_index, annotation_path)
    return {
        "video_index": video_index,
        "video_name": video.name,
        "frame_index": frame_index,
        "frame_name": path.stem,
        "height": video.size[0],
        "width": video.size[1],
        "image": _read_encoded_frame(path, video, annotation_path),
        "class_ids": list(masks),
        "unmasked_class_ids": list(video.unmasked_class_ids),
        "areas": [np.count_nonzero(mask) for mask in masks.values()],
        "masks": [_encode_png(mask.view(np.uint8)) for mask in masks.values()],
    }


def _read_encoded_frame(path: Path, video: AnnotatedVideo, annotation_path: Path) -> bytes:
    try:
        data = path.read_bytes()
    except (OSError, tf.errors.OpError) as error:
        raise InputError(f"Cannot read the image {path}: {error}. Restore the file.") from error
    image = open_image(path, data)  # Decoding it here finds a damaged file before training does.
    if (image.height, image.width) != video.size:
        raise InputError(
            f"{path} is {format_size((image.height, image.width))}, but {annotation_path} gives "
            f"video {video.name} as {format_size(video.size)}. Use the frames that were annotated."
        )
    with Image.open(io.BytesIO(data)) as stored:
        # TensorFlow's decoder ignores EXIF rotation.
        is_upright = stored.getexif().get(ExifTags.Base.Orientation, 1) == 1
    if is_upright and image.format == "JPEG" and image.mode in ("RGB", "L"):
        return data
    return _encode_png(convert_to_rgb(image))


def _encode_png(pixels: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()
