"""Following one object from masks on frames of the video itself."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from mmc_jax.inference.tracking.quality import Quality
from mmc_jax.inference.tracking.regions import Region, Span
from mmc_jax.inference.tracking.sam import SamFrame, Track
from mmc_jax.inference.tracking.zoomed_track import ZoomedTrack

type TrackedView = tuple[SamFrame, np.ndarray]  # A region of a frame, and its logits.
type Advance = Callable[[SamFrame], TrackedView]


class InstanceTracker:
    """Each frame is tracked from the nearest masked frame, so a further mask corrects both sides.

    A backward pass runs ahead of the forward one and leaves its logits in `directory`.
    """

    def __init__(self, directory: Path, quality: Quality, zooms: bool) -> None:
        self.masks: dict[int, np.ndarray] = {}  # By frame index.
        self._directory, self._quality, self._zooms = directory, quality, zooms
        self._forward: Advance | None = None
        self._backward: Advance | None = None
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
            self._backward = self._start_track(frame, -1)
            return
        assert self._backward is not None
        view, logits = self._backward(frame)
        arrays = view.region, view.input_size, logits.astype(np.float16)
        np.savez(self._get_path(frame), *arrays)

    def step_forward(self, frame: SamFrame) -> TrackedView | None:
        """Returns None for a masked frame, whose mask is the result."""
        if frame.index in self.masks:
            self._forward = self._start_track(frame, 1)
            return None
        if (path := self._get_path(frame)).exists():
            with np.load(path) as archive:
                spans, input_size, logits = archive.values()
            path.unlink()
            region = Region(*(Span(*span) for span in spans.tolist()))
            return frame.crop(region, tuple(input_size.tolist())), logits.astype(np.float32)
        assert self._forward is not None
        return self._forward(frame)

    def _start_track(self, frame: SamFrame, direction: int) -> Advance:
        arguments = frame, self.masks[frame.index], direction, self._quality.recent_slots
        if self._zooms:
            return ZoomedTrack(*arguments, self._quality.crop_length).advance
        track = Track(*arguments)
        return lambda frame: (frame, track.advance(frame))

    def _get_path(self, frame: SamFrame) -> Path:
        return self._directory / f"{frame.index}.npz"
