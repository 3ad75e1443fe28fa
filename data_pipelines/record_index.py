"""The index that gives random access to a prepared dataset's TFRecords."""

import hashlib
import io
import json
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mmc_jax.data_pipelines.shard_cache import ShardCache
from mmc_jax.errors import InputError, check_format_version
from mmc_jax.storage import get_cache_directory, get_file_size, is_remote
from mmc_jax.tasks.catalog import Catalog

FORMAT_VERSION = 1
INDEX_FILENAME = "index.npz"
METADATA_FILENAME = "metadata.json"  # TFDS writes the builder's metadata here.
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
