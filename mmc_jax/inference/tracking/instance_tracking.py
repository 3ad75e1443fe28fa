"""Following one object from masks on frames of the video itself."""

from pathlib import Path

import numpy as np

from mmc_jax.inference.tracking.sam import SamFrame, Track


class InstanceTracker:
    """Each frame is tracked from the nearest masked frame, so a further mask corrects both sides.

    A backward pass runs ahead of the forward one and leaves its logits in `directory`.
    """

    def __init__(self, directory: Path, recent_slots: int) -> None:
        self.masks: dict[int, np.ndarray] = {}  # By frame index.
        self._directory = directory
        self._recent_slots = recent_slots
        self._forward: Track | None = None
        self._backward: Track | None = None
        directory.mkdir()

    def is_tracked_backwards(self, index: int) -> bool:
        """Whether the nearest masked frame comes after frame `index`."""
        if not self.masks:
            return False
        return min(self.masks, key=lambda masked: (abs(masked - index), masked)) > index

    def needs_backward_step(self, index: int) -> bool:
        starts_track = index in self.masks and index > 0 and self.is_tracked_backwards(index - 1)
        return starts_track or self.is_tracked_backwards(index)

    def step_backward(self, frame: SamFrame) -> None:
        """Must see the frames for which `needs_backward_step` holds, in descending order."""
        if frame.index in self.masks:
            self._backward = Track(frame, self.masks[frame.index], -1, self._recent_slots)
        else:
            assert self._backward is not None
            np.save(self._get_path(frame), self._backward.advance(frame).astype(np.float16))

    def step_forward(self, frame: SamFrame) -> np.ndarray | None:
        """Returns the frame's logits, or None for a masked frame, whose mask is the result."""
        if frame.index in self.masks:
            self._forward = Track(frame, self.masks[frame.index], 1, self._recent_slots)
            return None
        if (path := self._get_path(frame)).exists():
            logits = np.load(path).astype(np.float32)
            path.unlink()
            return logits
        assert self._forward is not None
        return self._forward.advance(frame)

    def _get_path(self, frame: SamFrame) -> Path:
        return self._directory / f"{frame.index}.npy"
