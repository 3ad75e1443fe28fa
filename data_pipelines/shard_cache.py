"""Local copies of a bucket's shards, because random reads from a bucket are slow."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import filelock

from mmc_jax.data_pipelines.tensorflow_runtime import tf
from mmc_jax.errors import InputError


@dataclass(frozen=True)
class ShardCache:
    """The processes of one host may share `directory`."""

    directory: Path
    dataset_key: str  # Changes when a dataset is built again at the same path.

    def get_local_path(self, shard_path: Path, size: int) -> Path:
        """Copies the shard when it is first needed."""
        key = hashlib.sha256(f"{self.dataset_key} {shard_path}".encode()).hexdigest()[:16]
        path = self.directory / f"{key}_{shard_path.name}"
        if not _is_whole(path, size):
            self.directory.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(f"{path}.lock"):
                if not _is_whole(path, size):
                    self._copy(shard_path, path)
        return path

    def _copy(self, source: Path, target: Path) -> None:
        partial_path = Path(f"{target}.partial")
        try:
            tf.io.gfile.copy(str(source), str(partial_path), overwrite=True)
        except tf.errors.OpError as error:
            partial_path.unlink(missing_ok=True)
            raise InputError(
                f"Cannot copy {source} to {self.directory}: {error.message}. Check the access to "
                "it, or set data.cache_dir to a disk with room for the dataset."
            ) from error
        partial_path.replace(target)


def _is_whole(path: Path, size: int) -> bool:
    return path.exists() and path.stat().st_size == size
