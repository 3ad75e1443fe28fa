"""The index that gives random access to a prepared dataset's TFRecords."""

import json
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mmc_jax.data_pipelines.tensorflow_runtime import tf
from mmc_jax.errors import InputError, check_format_version
from mmc_jax.files import read_json, replace_atomically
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
)


@dataclass(frozen=True)
class RecordIndex:
    catalog: Catalog
    shard_paths: list[Path]
    frame_shards: np.ndarray  # By frame id, an index into `shard_paths`.
    frame_offsets: np.ndarray  # By frame id, in bytes.

    def locate_frame(self, frame_id: int) -> tuple[str, int]:
        return str(self.shard_paths[self.frame_shards[frame_id]]), int(self.frame_offsets[frame_id])


def write_index(directory: Path) -> None:
    """Scans the finished shards in `directory`. TFDS shuffles records, so each has its own ids."""
    shard_paths = sorted(directory.glob("*.tfrecord-*"))
    frames, videos = [], {}
    unmasked: set[tuple[int, int]] = set()
    for shard, path in enumerate(shard_paths):
        offset = 0
        for record in tf.data.TFRecordDataset(str(path)).as_numpy_iterator():
            features = tf.train.Example.FromString(record).features.feature
            numbers = {name: list(features[name].int64_list.value) for name in features}
            video_name, frame_name = (
                features[name].bytes_list.value[0].decode() for name in ("video_name", "frame_name")
            )
            video = numbers["video_index"][0]
            videos[video] = video_name, numbers["height"] + numbers["width"]
            unmasked.update((video, i) for i in numbers.get("unmasked_class_ids", []))
            masks = list(zip(numbers.get("class_ids", []), numbers.get("areas", []), strict=True))
            frames.append((video, numbers["frame_index"][0], frame_name, shard, offset, masks))
            offset += len(record) + RECORD_OVERHEAD_BYTES

    frame_videos, _, frame_names, shards, offsets, frame_masks = zip(*sorted(frames), strict=True)
    video_names, video_sizes = zip(*(videos[index] for index in sorted(videos)), strict=True)
    with replace_atomically(directory / INDEX_FILENAME) as path:
        np.savez_compressed(
            path,
            format_version=FORMAT_VERSION,
            metadata=json.dumps(read_json(directory / METADATA_FILENAME)),
            shard_names=[shard_path.name for shard_path in shard_paths],
            shard_sizes=[shard_path.stat().st_size for shard_path in shard_paths],
            frame_shards=shards,
            frame_offsets=offsets,
            frame_videos=frame_videos,
            frame_names=frame_names,
            video_names=video_names,
            video_sizes=video_sizes,
            unmasked_classes=np.array(sorted(unmasked), np.int64).reshape(-1, 2),
            annotations=[(i, *mask) for i, masks in enumerate(frame_masks) for mask in masks],
        )


def read_index(directory: Path) -> RecordIndex:
    path = directory / INDEX_FILENAME
    try:
        with np.load(path) as archive:
            arrays = dict(archive)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is damaged. Delete it and run `prepare` again.") from error
    check_format_version(path, int(arrays["format_version"]), FORMAT_VERSION)
    shard_paths = [directory / name for name in arrays["shard_names"]]
    for shard_path, size in zip(shard_paths, arrays["shard_sizes"], strict=True):
        if not shard_path.is_file() or shard_path.stat().st_size != size:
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
    )
    return RecordIndex(catalog, shard_paths, arrays["frame_shards"], arrays["frame_offsets"])
