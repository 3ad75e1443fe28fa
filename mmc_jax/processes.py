"""Coordinating the processes of a multi-host run. With one process, nothing is communicated."""

import pickle
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from mmc_jax.errors import InputError, format_names

HEARTBEAT_TIMEOUT_SECONDS = 60  # After which the loss of one process ends the others.
VISIBILITY_TIMEOUT_SECONDS = 10  # For a new file to appear on a network file system.


def start_runtime(
    coordinator: str | None, count: int | None, index: int | None, handles_preemption: bool
) -> None:
    """Without the first three arguments, JAX detects the cluster."""
    # The service intercepts SIGTERM, which a command that never polls it would then ignore.
    jax.config.update("jax_enable_preemption_service", handles_preemption)
    try:
        jax.distributed.initialize(
            coordinator,
            count,
            index,
            cluster_detection_method="deactivate" if coordinator else None,
            heartbeat_timeout_seconds=HEARTBEAT_TIMEOUT_SECONDS,
        )
    except ValueError as error:
        raise InputError(
            f"--distributed cannot start: {error} Outside Cloud TPU, Slurm, Open MPI and "
            "Kubernetes, pass --coordinator, --process_count and --process_index."
        ) from error
    if jax.default_backend() == "cpu":
        # Only process 0 would get a cached program, which deadlocks with a newly compiled one.
        jax.config.update("jax_enable_compilation_cache", False)


def is_main_process() -> bool:
    return jax.process_index() == 0


def gather_objects[T](value: T) -> list[T]:
    """Returns every process's `value`, by process index. Every process must call this."""
    if jax.process_count() == 1:
        return [value]
    data = np.frombuffer(pickle.dumps(value), np.uint8)
    lengths = multihost_utils.process_allgather(np.int32(len(data)))
    # A power of two bounds the compiled shapes. Unpickling ignores the padding.
    padded = np.pad(data, (0, (1 << int(lengths.max()).bit_length()) - len(data)))
    return [pickle.loads(row.tobytes()) for row in multihost_utils.process_allgather(padded)]


def run_on_main_process[T](function: Callable[[], T]) -> T:
    """Every process waits for `function`, and gets its result or its input or file error."""
    result, error = None, None
    if is_main_process():
        try:
            result = function()
        except (InputError, OSError) as raised:
            error = raised
    result, error = gather_objects((result, error))[0]
    if error is not None:
        raise error
    return result  # type: ignore[return-value]


@contextmanager
def enter_on_main_process[T](manager: AbstractContextManager[T]) -> Iterator[T]:
    """Only process 0 enters and exits `manager`, but every process gets its value."""
    with ExitStack() as stack:
        yield run_on_main_process(lambda: stack.enter_context(manager))
        gather_objects(None)  # Every process has finished the block.
        run_on_main_process(stack.close)


def check_shared_directory(directory: Path) -> None:
    """Refuses a `directory` that is not the same storage for every process."""
    if jax.process_count() == 1:
        return
    if not jax.distributed.is_initialized():  # A TPU slice joins its hosts even then.
        raise InputError(f"These devices span {jax.process_count()} hosts. Pass --distributed.")
    with enter_on_main_process(_create_marker(directory)) as name:
        deadline = time.monotonic() + VISIBILITY_TIMEOUT_SECONDS
        while not (directory / name).exists() and time.monotonic() < deadline:
            time.sleep(0.5)
        visibilities = gather_objects((directory / name).exists())
    if indices := [index for index, is_visible in enumerate(visibilities) if not is_visible]:
        raise InputError(
            f"Process {format_names(indices)} cannot see the files that process 0 writes to its "
            f"--workdir (here {directory}). Use one bucket or network file system on every host."
        )


def check_same_settings(settings: dict[str, Any]) -> None:
    """Processes that disagree would deadlock, or silently train on different recipes."""
    first, *others = gather_objects(settings)
    for index, other in enumerate(others, 1):
        if keys := [key for key in first | other if first.get(key) != other.get(key)]:
            raise InputError(
                f"Processes 0 and {index} differ in {format_names(keys)}. Run the same command, "
                "with the same files, on every host."
            )


@contextmanager
def _create_marker(directory: Path) -> Iterator[str]:
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / f".marker-{uuid.uuid4().hex}"
    path.write_text("\n")
    try:
        yield path.name
    finally:
        path.unlink()
