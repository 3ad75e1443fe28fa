"""Atomic, asynchronous Orbax checkpoints of the training state."""

from pathlib import Path
from typing import Any, Self

import jax
import orbax.checkpoint as ocp

from mmc_jax.training.step import TrainState

DIRECTORY_NAME = "checkpoints"
RETAINED_COUNT = 2


class Checkpoints:
    def __init__(self, workdir: Path) -> None:
        options = ocp.CheckpointManagerOptions(
            max_to_keep=RETAINED_COUNT, cleanup_tmp_directories=True
        )
        # Orbax requires an absolute path.
        self._manager = ocp.CheckpointManager(workdir.absolute() / DIRECTORY_NAME, options=options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._manager.close()  # Waits for a save in progress.

    def get_latest_step(self) -> int:
        """Returns 0 if there is no checkpoint."""
        return self._manager.latest_step() or 0

    def save(self, step: int, state: TrainState) -> None:
        self._manager.save(step, args=ocp.args.StandardSave(_name_leaves(state)), force=True)

    def restore(self, template: TrainState) -> TrainState:
        """Returns the latest checkpoint with the structure and shardings of `template`."""
        named = _name_leaves(template)
        restored = self._manager.restore(
            self.get_latest_step(), args=ocp.args.StandardRestore(named)
        )
        return jax.tree.unflatten(jax.tree.structure(template), [restored[name] for name in named])


def _name_leaves(state: TrainState) -> dict[str, Any]:
    """Stores arrays by path, so that checkpoints do not depend on NNX's container types."""
    return {
        jax.tree_util.keystr(path, simple=True, separator=":").removesuffix(":value"): leaf
        for path, leaf in jax.tree.leaves_with_path(state)
    }
