"""Keeping an unfinished run's results, so that the same command continues it."""

import json
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from mmc_jax.files import (
    acquire_lock,
    create_conflict_error,
    remove_staging_directories,
    replace_atomically,
)
from mmc_jax.inference.results import FrameObject, FrameResult, Results, ResumePoint
from mmc_jax.storage import remove_tree

STATE_VERSION = 2  # A run that was saved with another layout of its state starts again.
STATE_FILENAME = "state.npz"
UNFINISHED_DIRECTORY = ".unfinished"


@contextmanager
def open_journal(output_directory: Path, run_name: str) -> Iterator[Path]:
    """Locks `output_directory`. The yielded directory outlasts a failure if it has results."""
    root, is_new = output_directory / UNFINISHED_DIRECTORY, not output_directory.exists()
    root.mkdir(parents=True, exist_ok=True)
    lock = acquire_lock(root / "lock", create_conflict_error(output_directory, "--output"))
    is_finished = False
    try:
        with lock:
            remove_staging_directories(output_directory)
            yield root / f"{run_name}_{STATE_VERSION}"
            is_finished = True
    finally:
        if is_finished or not any(map(has_results, root.iterdir())):
            remove_tree(root)
        if is_new:
            with suppress(OSError):  # Succeeds only if the directory is empty.
                output_directory.rmdir()


def has_results(directory: Path) -> bool:
    return (directory / STATE_FILENAME).exists()


def resume_results(directory: Path, segment: Callable[[ResumePoint], Results]) -> Results:
    """Yields the results saved in `directory`, and then those of `segment`, which it saves."""
    point = ResumePoint()
    if has_results(directory):
        with np.load(directory / STATE_FILENAME) as archive:
            arrays = dict(archive)
        point = ResumePoint(int(arrays.pop("frame_index")), arrays)
    remaining, index, pending = segment(point), 0, list[list[tuple]]()
    while index < point.frame_index:
        for results in _read_chunk(directory / f"{index}.npz"):
            yield results
            index += 1
    for results in remaining:
        pending.append(
            [(zlib.compress(x.ids.tobytes(), 1), x.ids.shape, x.objects) for x in results]
        )
        if (next_point := results[0].resume_point) is not None:
            _write_chunk(directory / f"{index}.npz", pending)
            index, pending = next_point.frame_index, []
            _write_arrays(directory / STATE_FILENAME, frame_index=index, **next_point.arrays)
        yield results


def _write_chunk(path: Path, frames: list[list[tuple]]) -> None:
    masks = [np.frombuffer(data, np.uint8) for frame in frames for data, _, _ in frame]
    _write_arrays(path, *masks, frames=json.dumps([[x[1:] for x in frame] for frame in frames]))


def _read_chunk(path: Path) -> Results:
    with np.load(path) as archive:
        masks = (zlib.decompress(archive[f"arr_{i}"].tobytes()) for i in range(len(archive)))
        for frame in json.loads(str(archive["frames"])):
            yield [
                FrameResult(
                    np.frombuffer(next(masks), np.uint8).reshape(size),
                    {int(object_id): FrameObject(*x) for object_id, x in objects.items()},
                )
                for size, objects in frame
            ]


def _write_arrays(path: Path, *arrays: np.ndarray, **named: object) -> None:
    with replace_atomically(path) as temporary_path:
        np.savez(temporary_path, *arrays, **named)  # type: ignore[arg-type]
