"""Atomic, asynchronous Orbax checkpoints of the training state."""

import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from mmc_jax.errors import InputError
from mmc_jax.processes import gather_objects, run_on_main_process
from mmc_jax.storage import is_remote
from mmc_jax.training.step import TrainState

DIRECTORY_NAME = "checkpoints"
DAMAGED_DIRECTORY_NAME = "damaged_checkpoints"
COMMIT_FILENAME = "commit_success.txt"  # Orbax writes it last.
RETAINED_COUNT = 2


def list_steps(workdir: Path, *, committed: bool = True) -> list[int]:
    """Returns the steps of the checkpoints, latest first."""
    directory = workdir / DIRECTORY_NAME
    paths = [x for x in directory.iterdir() if x.name.isdecimal()] if directory.exists() else []
    steps = (int(x.name) for x in paths if not committed or (x / COMMIT_FILENAME).exists())
    return sorted(steps, reverse=True)


def restore_state(workdir: Path, template: TrainState) -> TrainState | None:
    """Returns the latest whole checkpoint as NumPy arrays, and moves any later one aside.

    Each process reads all of it, so the devices that wrote it do not matter.
    """
    state: TrainState | None = None
    failures: list[str] = []
    for step in run_on_main_process(lambda: list_steps(workdir)):
        directory, failure = _get_directory(workdir) / str(step), None
        try:
            state = _read_state(directory, template)
        except Exception as error:  # Orbax and TensorStore have no error type of their own.
            failure = f"{directory} cannot be read: {str(error).splitlines()[0][:200]}"
        if not (errors := [text for text in gather_objects(failure) if text]):
            break
        state, failures = None, [*failures, errors[0]]
    if failures and state is None:
        raise InputError(
            "\n  ".join([f"{workdir} has no readable checkpoint:", *failures])
            + f"\nRestore one, or delete {workdir / DIRECTORY_NAME} to train from the start."
        )
    run_on_main_process(lambda: _move_later_checkpoints(workdir, int(state.step) if state else 0))
    return state


class CheckpointWriter:
    """Every process writes its own shards. `check_ownership` runs before each checkpoint."""

    def __init__(self, workdir: Path, check_ownership: Callable[[], None]) -> None:
        self._workdir, self._check_ownership = workdir, check_ownership
        options = ocp.CheckpointManagerOptions(
            max_to_keep=RETAINED_COUNT, cleanup_tmp_directories=True
        )
        self._manager = ocp.CheckpointManager(_get_directory(workdir), options=options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: type | None, *_: object) -> None:
        # After a failure on one of several processes, waiting for the others could hang.
        if exception_type is None or jax.process_count() == 1:
            with self._report_failure():
                self._manager.close()  # Waits for a save in progress.

    def save(self, step: int, state: TrainState) -> None:
        self._check_ownership()
        with self._report_failure():
            self._manager.save(step, args=ocp.args.StandardSave(_name_leaves(state)), force=True)

    @contextmanager
    def _report_failure(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:  # TensorStore's I/O errors are ValueErrors.
            raise InputError(
                f"Cannot write a checkpoint to {self._workdir}: {str(error)[:300]}. Earlier ones "
                "are intact. Check the free space and the permissions, and run the command again."
            ) from error


def _get_directory(workdir: Path) -> Path:
    return (workdir if is_remote(workdir) else workdir.absolute()) / DIRECTORY_NAME  # For Orbax.


def _read_state(directory: Path, template: TrainState) -> TrainState:
    named = {name: np.empty(x.shape, x.dtype) for name, x in _name_leaves(template).items()}
    index = jax.process_index()
    options = ocp.options.MultiprocessingOptions(index, {index}, f"process_{index}")
    handler = ocp.StandardCheckpointHandler(multiprocessing_options=options)
    arrays = handler.restore(
        epath.Path(directory) / "default", args=ocp.args.StandardRestore(named)
    )
    return jax.tree.unflatten(jax.tree.structure(template), [arrays[name] for name in named])


def _move_later_checkpoints(workdir: Path, step: int) -> None:
    for later_step in list_steps(workdir, committed=False):
        if later_step > step:
            target = workdir / DAMAGED_DIRECTORY_NAME / f"{later_step}_{uuid.uuid4().hex[:8]}"
            target.parent.mkdir(exist_ok=True)
            (workdir / DIRECTORY_NAME / str(later_step)).rename(target)
            warnings.warn(
                f"The checkpoint of step {later_step} is incomplete, and was moved to {target}. "
                f"Training continues from step {step}.",
                stacklevel=1,
            )


def _name_leaves(state: TrainState) -> dict[str, Any]:
    """Stores arrays by path, so that checkpoints do not depend on NNX's container types."""
    return {
        jax.tree_util.keystr(path, simple=True, separator=":").removesuffix(":value"): leaf
        for path, leaf in jax.tree.leaves_with_path(state)
    }
