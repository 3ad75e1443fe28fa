"""Paths that may name a bucket. Those come from `etils.epath`, and lack some pathlib methods."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from mmc_jax.errors import InputError


def is_remote(path: str | os.PathLike[str]) -> bool:
    return "://" in os.fspath(path)


def to_path(path: str | os.PathLike[str]) -> Path:
    if not is_remote(path):
        return Path(path).expanduser()
    from etils import epath

    try:
        return cast(Path, epath.Path(os.fspath(path)))
    except KeyError as error:
        raise InputError(f"{path} has an unknown scheme. Use a local path or gs://.") from error


def is_file(path: Path) -> bool:
    return path.exists() and not path.is_dir()  # epath's is_file holds for a missing path too.


def get_file_size(path: Path) -> int:
    return cast(Any, path.stat()).length if is_remote(path) else path.stat().st_size


def remove_tree(directory: Path) -> None:
    if is_remote(directory):
        cast(Any, directory).rmtree(missing_ok=True)
    else:
        shutil.rmtree(directory)


@contextmanager
def copy_to_local(path: Path) -> Iterator[Path]:
    """Yields `path`, or a temporary copy if it is in a bucket."""
    if not is_remote(path):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="mmc-") as name:
        (copy := Path(name, path.name)).write_bytes(path.read_bytes())
        yield copy


@contextmanager
def write_locally(path: Path) -> Iterator[Path]:
    """Yields `path`, or a temporary file that is then copied to it if it is in a bucket."""
    if not is_remote(path):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="mmc-") as name:
        yield (local_path := Path(name, path.name))
        with local_path.open("rb") as source, path.open("wb") as target:
            shutil.copyfileobj(source, target)


def get_cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "mmc_jax"


def get_compilation_cache_directory() -> Path:
    return get_cache_directory() / "xla"
