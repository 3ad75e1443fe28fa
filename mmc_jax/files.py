"""JSON reading, locks, and writes that leave earlier results intact when they fail."""

import hashlib
import json
import uuid
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from mmc_jax.errors import InputError
from mmc_jax.storage import is_remote, remove_tree

STAGING_PREFIX = ".incomplete-"


def read_json(path: Path, **options: Any) -> Any:
    """Parses a JSON file. `options` are passed to `json.loads`."""
    try:
        return json.loads(path.read_bytes(), **options)
    except ValueError as error:
        raise InputError(
            f"{path} is not valid JSON: {error}. Restore it or download it again."
        ) from error


def write_json(path: Path, content: Any) -> None:
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


@contextmanager
def report_malformed_file(path: Path, expected_content: str) -> Iterator[None]:
    """Converts the errors of indexing a parsed file with the wrong structure to `InputError`."""
    try:
        yield
    except InputError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        cause = f"the key {error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is malformed: {cause}. Expected {expected_content}.") from error


def compute_sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:  # hashlib.file_digest rejects a bucket's files.
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yields a temporary path that replaces `path` if the block succeeds."""
    with stage_outputs(path.parent, [path.name], overwrite=True) as staging_directory:
        yield staging_directory / path.name


def check_outputs_absent(directory: Path, names: Sequence[str]) -> None:
    for name in names:
        if (directory / name).exists():
            raise InputError(
                f"{directory / name} already exists. Choose another --output, or pass "
                "--overwrite to replace it."
            )


def acquire_lock(path: Path, conflict: InputError) -> AbstractContextManager[object]:
    """Raises `conflict` if another process holds the local file `path`."""
    try:
        return filelock.FileLock(path).acquire(blocking=False)
    except filelock.Timeout as error:
        raise conflict from error


def create_conflict_error(directory: Path, flag: str) -> InputError:
    return InputError(f"Another process is writing to {directory}. Stop it, or use another {flag}.")


def remove_staging_directories(directory: Path) -> None:
    """Removes what SIGKILL left of `stage_outputs`. No other process may be writing there."""
    for path in list(directory.iterdir()) if directory.exists() else []:
        if path.name.startswith(STAGING_PREFIX):
            remove_tree(path)


@contextmanager
def stage_outputs(directory: Path, names: Sequence[str], *, overwrite: bool) -> Iterator[Path]:
    """Yields a staging directory whose entries `names` move to `directory` on success.

    Entries move in the given order, so the last one marks a complete result. An earlier entry is
    removed even if nothing replaces it. Other entries of `directory` are never modified.
    """
    if not overwrite:
        check_outputs_absent(directory, names)
    is_new_directory = not directory.exists()
    directory.mkdir(parents=True, exist_ok=True)
    staging_directory = directory / f"{STAGING_PREFIX}{uuid.uuid4().hex}"
    staging_directory.mkdir()
    try:
        yield staging_directory
        for name in names:
            source, target = staging_directory / name, directory / name
            if target.exists() and (not source.exists() or (source.is_dir() and target.is_dir())):
                target.rename(staging_directory / f"{name}.replaced")
            if source.exists():
                source.replace(target)
    finally:
        remove_tree(staging_directory)
        if is_new_directory and not is_remote(directory):
            with suppress(OSError):  # Succeeds only if the directory is still empty.
                directory.rmdir()
