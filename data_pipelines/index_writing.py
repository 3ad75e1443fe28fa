"""Building the index of a dataset by scanning its TFRecords."""

import io
import json
import sys
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mmc_jax.data_pipelines.record_index import FORMAT_VERSION, INDEX_FILENAME, METADATA_FILENAME
from mmc_jax.data_pipelines.tensorflow_runtime import tf
from mmc_jax.errors import InputError
from mmc_jax.files import read_json, replace_atomically
from mmc_jax.storage import get_file_size

RECORD_OVERHEAD_BYTES = 16  # The length field and two checksums.


def write_index(directory: Path) -> None:
    """Scans the shards in `directory`. Records carry their own ids, so their order is free."""
    shard_paths = sorted(directory.glob("*.tfrecord-*"))
    # Flat arrays of integers take a tenth of the memory of tuples.
    frames, masks, frame_names = array("q"), array("q"), list[str]()
    metadata, boxes = read_json(directory / METADATA_FILENAME), array("q")
    videos: dict[int, tuple[str, int, int]] = {}
    unmasked: set[tuple[int, int]] = set()
    for shard, offset, features in _scan_records(shard_paths):
        video, frame, height, width = (
            features[name].int64_list.value[0]
            for name in ("video_index", "frame_index", "height", "width")
        )
        class_ids, areas, unmasked_ids = (
            features[name].int64_list.value for name in ("class_ids", "areas", "unmasked_class_ids")
        )
        video_name, frame_name = (
            features[name].bytes_list.value[0].decode() for name in ("video_name", "frame_name")
        )
        if videos.setdefault(video, (video_name, height, width))[1:] != (height, width):
            raise InputError(
                f"The frames of the video {video_name} differ in size, at {frame_name}. Correct "
                f"them, delete {directory} and run `prepare` again."
            )
        unmasked.update((video, class_id) for class_id in unmasked_ids)
        for mask in zip(class_ids, areas, strict=True):
            masks.extend((len(frame_names), *mask))
        if "splits" in metadata:
            boxes.extend(features["boxes"].int64_list.value)
        frames.extend((video, frame, shard, offset))
        frame_names.append(sys.intern(frame_name))
    _check_record_count(directory, len(frame_names))

    frame_videos, frame_indices, shards, offsets = np.reshape(frames, (-1, 4)).T
    order, annotations = np.lexsort((frame_indices, frame_videos)), np.reshape(masks, (-1, 3))
    annotations[:, 0] = np.argsort(order)[annotations[:, 0]]  # From record index to frame id.
    annotation_order = np.argsort(annotations[:, 0], kind="stable")
    video_rows = [videos[index] for index in sorted(videos)]
    buffer = io.BytesIO()
    np.savez_compressed(
        buffer,
        format_version=FORMAT_VERSION,
        metadata=json.dumps(metadata),
        shard_names=[shard_path.name for shard_path in shard_paths],
        shard_sizes=list(map(get_file_size, shard_paths)),
        frame_shards=shards[order],
        frame_offsets=offsets[order],
        frame_videos=frame_videos[order],
        frame_names=np.array(frame_names)[order],
        video_names=[row[0] for row in video_rows],
        video_sizes=[row[1:] for row in video_rows],
        unmasked_classes=np.array(sorted(unmasked), np.int64).reshape(-1, 2),
        annotations=annotations[annotation_order],
        boxes=np.reshape(boxes, (-1, 4))[annotation_order if boxes else slice(0)],
    )
    with replace_atomically(directory / INDEX_FILENAME) as path:
        path.write_bytes(buffer.getvalue())


def _scan_records(shard_paths: list[Path]) -> Iterator[tuple[int, int, Any]]:
    """Yields each record's shard, byte offset and features."""
    for shard, path in enumerate(shard_paths):
        offset = 0
        try:
            for records in tf.data.TFRecordDataset(str(path)).batch(32).as_numpy_iterator():
                for record in records:
                    yield shard, offset, tf.train.Example.FromString(record).features.feature
                    offset += len(record) + RECORD_OVERHEAD_BYTES
        except tf.errors.DataLossError as error:
            raise InputError(
                f"{path} is damaged. Delete {path.parent} and run `prepare` again."
            ) from error


def _check_record_count(directory: Path, record_count: int) -> None:
    """A bucket renames a directory file by file, so an interruption can leave a part of it."""
    path = directory / "dataset_info.json"
    lengths = read_json(path)["splits"][0]["shardLengths"] if path.exists() else []
    if not lengths or sum(map(int, lengths)) != record_count:
        raise InputError(f"{directory} is incomplete. Delete it and run `prepare` again.")
