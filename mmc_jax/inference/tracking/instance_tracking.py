"""Following one object from masks on frames of the video itself."""

from pathlib import Path

import numpy as np

from mmc_jax.inference.tracking.quality import Quality
from mmc_jax.inference.tracking.regions import Region
from mmc_jax.inference.tracking.sam import SamFrame, Track
from mmc_jax.inference.tracking.zoomed_track import ZoomedTrack

type TrackedView = tuple[SamFrame, np.ndarray]  # A region of a frame, and its logits.
type AnyTrack = Track | ZoomedTrack


class InstanceTracker:
    """Each frame is tracked from the nearest masked frame, so a further mask corrects both sides.

    A backward pass runs ahead of the forward one and leaves its logits in `directory`.
    """

    def __init__(self, object_id: int, directory: Path, quality: Quality, zooms: bool) -> None:
        self.masks: dict[int, np.ndarray] = {}  # The supports' ids, by frame index.
        self._object_id = object_id
        self._directory, self._quality, self._zooms = directory, quality, zooms
        self._forward: AnyTrack | None = None
        self._backward: AnyTrack | None = None
        directory.mkdir()

    def get_mask(self, index: int) -> np.ndarray:
        return self.masks[index] == self._object_id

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
            self._backward = self._start_track(frame, -1, self.get_mask(frame.index))
            return
        view, logits = _advance(self._backward, frame)
        arrays = view.region, view.input_size, logits.astype(np.float16)
        np.savez(self._get_path(frame), *arrays)

    def step_forward(self, frame: SamFrame) -> TrackedView | None:
        """Returns None for a masked frame, whose mask is the result."""
        if frame.index in self.masks:
            self._forward = self._start_track(frame, 1, self.get_mask(frame.index))
            return None
        if (path := self._get_path(frame)).exists():
            with np.load(path) as archive:
                spans, input_size, logits = archive.values()
            path.unlink()
            view = frame.crop(Region.from_array(spans), tuple(input_size.tolist()))
            return view, logits.astype(np.float32)
        return _advance(self._forward, frame)

    def get_state(self) -> list[np.ndarray]:
        """Returns the forward track's. The backward pass is repeated instead."""
        return self._forward.get_state() if self._forward else []

    def set_state(self, arrays: list[np.ndarray], frame: SamFrame) -> None:
        """Any `frame` serves to create a track, whose state is then replaced."""
        self._forward = self._start_track(frame, 1, self.get_mask(min(self.masks)))
        self._forward.set_state(arrays)

    def _start_track(self, frame: SamFrame, direction: int, mask: np.ndarray) -> AnyTrack:
        arguments = frame, mask, direction, self._quality.recent_slots
        return (
            ZoomedTrack(*arguments, self._quality.crop_length) if self._zooms else Track(*arguments)
        )

    def _get_path(self, frame: SamFrame) -> Path:
        return self._directory / f"{frame.index}.npz"


def _advance(track: AnyTrack | None, frame: SamFrame) -> TrackedView:
    assert track is not None
    return (frame, track.advance(frame)) if isinstance(track, Track) else track.advance(frame)
