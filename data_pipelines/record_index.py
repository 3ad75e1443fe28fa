"""The index that gives random access to a prepared dataset's TFRecords."""

import hashlib
import io
import json
import sys
import zipfile
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mmc_jax.data_pipelines.shard_cache import ShardCache
from mmc_jax.data_pipelines.tensorflow_runtime import tf
from mmc_jax.errors import InputError, check_format_version
from mmc_jax.files import read_json, replace_atomically
from mmc_jax.storage import get_cache_directory, get_file_size, is_remote
from mmc_jax.tasks.catalog import Catalog

FORMAT_VERSION = 1
INDEX_FILENAME = "index.npz"
METADATA_FILENAME = "metadata.json"  # TFDS writes the builder's metadata here.
RECORD_OVERHEAD_BYTES = 16  # The length field and two checksums.
_CATALOG_ARRAYS = (
    "video_names",
    "video_sizes",
    "frame_videos",
    "frame_names",
    "annotations",
    "unmasked_classes",
    "boxes",
)


@dataclass(frozen=True)
class RecordIndex:
    catalog: Catalog
    shard_paths: list[Path]
    frame_shards: np.ndarray  # By frame id, an index into `shard_paths`.
    frame_offsets: np.ndarray  # By frame id, in bytes.
    shard_sizes: list[int]
    cache: ShardCache | None  # For a dataset in a bucket.
    metadata: dict[str, Any]

    def locate_frame(self, frame_id: int) -> tuple[str, int]:
        """Returns a local file and a byte offset."""
        shard = self.frame_shards[frame_id]
        path = self.shard_paths[shard]
        if self.cache:
            path = self.cache.get_local_path(path, self.shard_sizes[shard])
        return str(path), int(self.frame_offsets[frame_id])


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


def read_index(directory: Path, cache_directory: Path | None = None) -> RecordIndex:
    path = directory / INDEX_FILENAME
    data = path.read_bytes()
    try:
        with np.load(io.BytesIO(data)) as archive:
            arrays = dict(archive)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is damaged. Delete it and run `prepare` again.") from error
    check_format_version(path, int(arrays["format_version"]), FORMAT_VERSION)
    shard_paths = [directory / name for name in arrays["shard_names"].tolist()]
    for shard_path, size in zip(shard_paths, arrays["shard_sizes"], strict=True):
        if not shard_path.exists() or get_file_size(shard_path) != size:
            raise InputError(
                f"{shard_path} is missing or does not have its {size} bytes. Copy it again, or "
                f"delete {directory} and run `prepare` again."
            )
    metadata = json.loads(str(arrays["metadata"]))
    catalog = Catalog(
        metadata["release"],
        metadata["fingerprint"],
        {int(class_id): name for class_id, name in metadata["class_names"].items()},
        **{name: arrays[name] for name in _CATALOG_ARRAYS if name in arrays},
        class_folds={int(i): x for i, x in metadata.get("class_folds", {}).items()} or None,
        test_videos=metadata.get("test_videos"),
        missing_video_count=metadata.get("missing_video_count", 0),
    )
    cache = None
    if is_remote(directory):
        cache_directory = cache_directory or get_cache_directory() / "shards"
        cache = ShardCache(cache_directory, hashlib.sha256(data).hexdigest())
    locations = arrays["frame_shards"], arrays["frame_offsets"], arrays["shard_sizes"].tolist()
    return RecordIndex(catalog, shard_paths, *locations, cache, metadata)
