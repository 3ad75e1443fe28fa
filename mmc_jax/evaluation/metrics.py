"""Segmentation metrics. docs/evaluation.md defines them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from scipy.spatial import KDTree

from mmc_jax.media.mask_arrays import find_window

BOUNDARY_TOLERANCE = 0.008  # As a fraction of the image diagonal.
CONSISTENCY_WINDOWS = (3, 5, 7, 9, 11)
EMPTY_WINDOW = np.s_[:0, :0]


def count_overlap(truth: np.ndarray, prediction: np.ndarray) -> tuple[int, int]:
    """Returns the intersection and the union of two boolean masks, in pixels."""
    return int(np.count_nonzero(truth & prediction)), int(np.count_nonzero(truth | prediction))


def compute_j(intersection: int, union: int) -> float:
    return intersection / union if union else 1.0


def compute_boundary_f(
    truth: np.ndarray, prediction: np.ndarray, tolerance: float = BOUNDARY_TOLERANCE
) -> float:
    """DAVIS's boundary measure. Nearest-neighbour queries replace its two disc dilations."""
    window = find_window(truth | prediction, margin=1) or EMPTY_WINDOW
    true_points, predicted_points = (_find_boundary(x[window]) for x in (truth, prediction))
    if not len(true_points) or not len(predicted_points):
        return float(len(true_points) == len(predicted_points))
    radius = tolerance if tolerance >= 1 else math.ceil(tolerance * math.hypot(*truth.shape))

    def compute_matched_share(points: np.ndarray, targets: np.ndarray) -> float:
        tree = KDTree(targets, balanced_tree=False, compact_nodes=False)
        distances, _ = tree.query(points, distance_upper_bound=radius + 0.5)
        return float(np.mean(distances <= radius))

    precision = compute_matched_share(predicted_points, true_points)
    recall = compute_matched_share(true_points, predicted_points)
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0


def _find_boundary(mask: np.ndarray) -> np.ndarray:
    """Returns the pixels that differ from their right, lower or lower-right neighbour."""
    is_boundary = np.zeros(mask.shape, bool)
    is_boundary[:, :-1] = mask[:, :-1] != mask[:, 1:]
    is_boundary[:-1] |= mask[:-1] != mask[1:]
    is_boundary[:-1, :-1] |= mask[:-1, :-1] != mask[1:, 1:]
    return np.column_stack(np.divmod(np.flatnonzero(is_boundary), mask.shape[1]))


@dataclass
class ScoreTotals:
    """Sums over the frames of one class or object."""

    frame_count: int = 0
    j_sum: float = 0.0
    f_sum: float = 0.0
    # Background first, then foreground.
    intersection: np.ndarray = field(default_factory=lambda: np.zeros(2, np.int64))
    union: np.ndarray = field(default_factory=lambda: np.zeros(2, np.int64))
    # Per window length, one value for each video that is long enough.
    consistency: dict[int, list[float]] = field(default_factory=dict)

    def add_frame(
        self,
        truth: np.ndarray,
        prediction: np.ndarray,
        ignored: np.ndarray | None = None,
        boundary_tolerance: float = BOUNDARY_TOLERANCE,
    ) -> None:
        """Adds boolean masks. Pixels in `ignored` count nowhere."""
        pixel_count = truth.size
        if ignored is not None:
            truth, prediction = truth & ~ignored, prediction & ~ignored
            pixel_count -= int(np.count_nonzero(ignored))
        intersection, union = count_overlap(truth, prediction)
        self.frame_count += 1
        self.j_sum += compute_j(intersection, union)
        self.f_sum += compute_boundary_f(truth, prediction, boundary_tolerance)
        self.intersection += (pixel_count - union, intersection)
        self.union += (pixel_count - intersection, union)

    def add_video(self, video: "VideoConsistency") -> None:
        for window, score in video.compute_scores().items():
            self.consistency.setdefault(window, []).append(score)

    def add_totals(self, other: "ScoreTotals") -> None:
        self.frame_count += other.frame_count
        self.j_sum += other.j_sum
        self.f_sum += other.f_sum
        self.intersection += other.intersection
        self.union += other.union
        for window, scores in other.consistency.items():
            self.consistency.setdefault(window, []).extend(scores)

    def compute_scores(self) -> dict[str, float | None]:
        """Returns percentages. Consistency is None if every video is shorter than its window."""
        return {
            "pooled_miou": float(100 * self.intersection[1] / max(self.union[1], 1)),
            "mean_j": 100 * self.j_sum / self.frame_count,
            "boundary_f": 100 * self.f_sum / self.frame_count,
        } | {
            f"vc_{window}": average([100 * score for score in self.consistency.get(window, [])])
            for window in CONSISTENCY_WINDOWS
        }


class VideoConsistency:
    """Streaming VC of one video. It stores, per pixel, how many frames in a row it was set.

    Frames of several sizes are separate images, and get no score.
    """

    def __init__(self) -> None:
        self._streaks = np.zeros(0, np.uint8)
        self._sizes: set[tuple[int, ...]] = set()
        self._frame_count = 0
        self._sums = dict.fromkeys(CONSISTENCY_WINDOWS, 0.0)

    def add_frame(self, truth: np.ndarray, prediction: np.ndarray) -> None:
        self._sizes.add(truth.shape)
        if len(self._sizes) > 1:
            return
        box = find_window(truth) or EMPTY_WINDOW  # No streak continues outside it.
        previous = self._streaks[:, *box] if self._frame_count else np.uint8(0)
        masks = np.stack([truth[box], truth[box] & prediction[box]])
        streaks = (previous + (previous < max(CONSISTENCY_WINDOWS))) * masks
        self._streaks = np.zeros((2, *truth.shape), np.uint8)
        self._streaks[:, *box] = streaks
        self._frame_count += 1
        for window in CONSISTENCY_WINDOWS:
            true_count, common_count = map(np.count_nonzero, streaks >= window)
            self._sums[window] += common_count / (true_count + 1e-10)

    def compute_scores(self) -> dict[int, float]:
        return {
            window: float(total / (self._frame_count - window + 1))
            for window, total in self._sums.items()
            if window <= self._frame_count and len(self._sizes) == 1
        }


def average(values: Iterable[float | None]) -> float | None:
    """Returns the mean of the values that are not None, or None if there are none."""
    present = [value for value in values if value is not None]
    return float(np.mean(present)) if present else None


def compute_overall_scores(class_totals: list[ScoreTotals]) -> dict[str, float | None]:
    """Averages each score over the classes, and adds FB-IoU, which pools them."""
    class_scores = [totals.compute_scores() for totals in class_totals]
    intersection = np.sum([totals.intersection for totals in class_totals], axis=0)
    union = np.sum([totals.union for totals in class_totals], axis=0)
    overall = {name: average(scores[name] for scores in class_scores) for name in class_scores[0]}
    return overall | {"fb_iou": float(100 * np.mean(intersection / np.maximum(union, 1)))}
