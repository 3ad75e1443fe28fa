"""Following every member of a class through a window of frames.

The members are tracked together, as one mask, in both directions from the best detection. The
other detections add members that the track lacks and remove regions that are not of the class.
Windows are independent, so an error never outlasts its window.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from mmc_jax.inference.tracking.quality import Quality
from mmc_jax.inference.tracking.refinement import Detection, list_regions
from mmc_jax.inference.tracking.sam import MAX_LOGIT, SamFrame, Track

# Mean coarse probabilities inside a mask.
# For a detection to start a track, with one, two, and more keyframes. Each keyframe is another
# chance of a false detection.
MIN_START_PROBABILITIES = (0.4, 0.5, 0.6)
# For a region to join a track, and over all keyframes for the track to be kept. It is lower because
# the best member of a frame lowers the probability of the others.
MIN_TRACK_PROBABILITY = 0.4
MIN_REGION_PROBABILITY = 0.05  # For a tracked region to survive a keyframe.
MAX_NEW_REGION_OVERLAP = 0.25  # The share of a new member that the track may already cover.


def list_keyframes(frame_count: int, interval: int) -> list[int]:
    """Returns the positions in a window at which the class is detected, both ends included."""
    return sorted({*range(0, frame_count, interval), frame_count - 1})


@dataclass
class ClassTracker:
    """`probabilities` maps each keyframe's position in `frames` to its coarse map."""

    frames: Sequence[SamFrame]
    probabilities: dict[int, np.ndarray]
    detect: Callable[[SamFrame, np.ndarray], Detection]
    quality: Quality
    _detections: dict[int, Detection] = field(default_factory=dict)
    _logits: list[np.ndarray] = field(default_factory=list)

    def track(self) -> list[np.ndarray]:
        """Returns each frame's logits."""
        empty = [frame.create_empty_logits() for frame in self.frames]
        min_start_probability = MIN_START_PROBABILITIES[: len(self.probabilities)][-1]
        if max(x.max() for x in self.probabilities.values()) < min_start_probability:
            return empty
        starts = []
        for position, probabilities in self.probabilities.items():
            self._detections[position] = self.detect(self.frames[position], probabilities)
            mask = self._detections[position].logits > 0
            if _average_inside(mask, probabilities) >= min_start_probability:
                starts.append(position)
        if not starts:
            return empty

        start = max(starts, key=lambda position: self._detections[position].quality)
        self._logits = list(empty)
        self._logits[start] = self._detections[start].logits
        seed = self._logits[start]
        evidence = [_average_inside(seed > 0, self.probabilities[start])]
        evidence += self._follow(start, seed, range(start + 1, len(self.frames)))
        evidence += self._follow(start, seed, range(start - 1, -1, -1))
        return self._logits if np.mean(evidence) >= MIN_TRACK_PROBABILITY else empty

    def _follow(self, start: int, seed: np.ndarray, positions: range) -> list[float]:
        """Fills `positions`. Returns the mean probability inside the track at their keyframes."""
        evidence = []
        track = self._start_track(start, seed, positions.step) if positions else None
        for position in positions:
            if track is not None:
                self._logits[position] = track.advance(self.frames[position])
            if position not in self.probabilities:
                continue
            if (is_tracked := self._logits[position] > 0).any():
                evidence.append(_average_inside(is_tracked, self.probabilities[position]))
            has_removed = self._remove_other_classes(position)
            has_added = self._add_new_members(position, positions.step)
            if has_removed or has_added:
                track = self._start_track(position, self._logits[position], positions.step)
        return evidence

    def _start_track(self, position: int, logits: np.ndarray, direction: int) -> Track | None:
        if logits.max() <= 0:
            return None
        return Track(self.frames[position], logits, direction, self.quality.recent_slots)

    def _remove_other_classes(self, position: int) -> bool:
        logits, probabilities = self._logits[position], self.probabilities[position]
        regions = list_regions(logits > 0)
        rejected = [
            r for r in regions if _average_inside(r, probabilities) < MIN_REGION_PROBABILITY
        ]
        if rejected:
            self._logits[position] = np.where(np.any(rejected, axis=0), -MAX_LOGIT, logits)
        return bool(rejected)

    def _add_new_members(self, position: int, direction: int) -> bool:
        detected, is_tracked = self._detections[position].logits, self._logits[position] > 0
        regions = [
            region
            for region in list_regions(detected > 0)
            if is_tracked[region].mean() <= MAX_NEW_REGION_OVERLAP
            and _average_inside(region, self.probabilities[position]) >= MIN_TRACK_PROBABILITY
        ]
        if not regions:
            return False
        added = np.where(np.any(regions, axis=0) | (detected <= 0), detected, -MAX_LOGIT)
        self._logits[position] = np.maximum(self._logits[position], added)

        # The member entered after the previous keyframe, so track it back to there.
        track = Track(self.frames[position], added, -direction, self.quality.recent_slots)
        while (position := position - direction) not in self.probabilities:
            logits = track.advance(self.frames[position])
            self._logits[position] = np.maximum(self._logits[position], logits)
        return True


def _average_inside(mask: np.ndarray, probabilities: np.ndarray) -> float:
    return float(probabilities[mask].mean()) if mask.any() else 0.0
