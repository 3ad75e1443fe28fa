"""Writing one TFRecord shard of frames and class masks."""

import pickle
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow_datasets as tfds

from mmc_jax.data_pipelines.annotations import SourceFrame
from mmc_jax.data_pipelines.image_encoding import encode_image
from mmc_jax.data_pipelines.tensorflow_runtime import tf
from mmc_jax.media.mask_arrays import find_window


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
        "following_images": tfds.features.Sequence(tfds.features.Image()),
        "class_ids": tfds.features.Sequence(np.int64),
        "unmasked_class_ids": tfds.features.Sequence(np.int64),
        "areas": tfds.features.Sequence(np.int64),
        "boxes": tfds.features.Sequence(np.int64),  # Four per mask.
        "masks": tfds.features.Sequence(tfds.features.Image(shape=(None, None, 1))),
    }
    return tfds.features.FeaturesDict(features)


def write_shard(job: ShardJob, report_frame: Callable[[], object] = lambda: None) -> None:
    features, frame_indices = create_features(), Counter[int]()
    readers = (
        (video_index, video.name, read)
        for video_index, video in pickle.loads(job.videos_path.read_bytes())
        for read in video.list_readers(job.annotation_path)
    )
    with ThreadPoolExecutor() as executor, tf.io.TFRecordWriter(str(job.shard_path)) as writer:
        for examples in executor.map(_create_examples, readers, buffersize=32):
            for example in examples:
                example["frame_index"] = frame_indices[example["video_index"]]
                frame_indices[example["video_index"]] += 1
                writer.write(features.serialize_example(example))
                report_frame()


def _create_examples(
    reader: tuple[int, str, Callable[[], list[SourceFrame]]],
) -> list[dict[str, Any]]:
    video_index, video_name, read_frames = reader
    return [
        {
            "video_index": video_index,
            "video_name": video_name,
            "frame_name": frame.name,
            "height": frame.size[0],
            "width": frame.size[1],
            "image": frame.image,
            "following_images": list(frame.following_images),
            "class_ids": list(frame.masks),
            "unmasked_class_ids": list(frame.unmasked_class_ids),
            "areas": [np.count_nonzero(mask) for mask in frame.masks.values()],
            "boxes": [x for mask in frame.masks.values() for x in _find_box(mask)],
            "masks": [encode_image(mask.view(np.uint8)) for mask in frame.masks.values()],
        }
        for frame in read_frames()
    ]


def _find_box(mask: np.ndarray) -> tuple[int, int, int, int]:
    rows, columns = find_window(mask) or np.s_[0:1, 0:1]
    return columns.start, rows.start, columns.stop - 1, rows.stop - 1
