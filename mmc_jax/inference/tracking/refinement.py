"""Turning a coarse probability map into sharp masks with SAM 2.1's decoder."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from mmc_jax.inference.tracking.sam import MAX_LOGIT, SamFrame
from mmc_jax.models.sam2.model import LOGIT_STRIDE
from mmc_jax.models.sam2.prompt_encoder import PointLabel, Points

MAX_REGION_COUNT = 24
MIN_REGION_SHARE = 0.02  # Of the largest region's area.
MAX_POINTS_PER_REGION = 6
POINTS_WITH_BOX = 3
MIN_IOU_GAIN = 0.01
MIN_PREDICTED_IOU = 0.5
# The IoU of a mask peaks at a threshold below 0.5, so the odds of foreground are raised by this.
FOREGROUND_ODDS = 2.0


class Detection(NamedTuple):
    logits: np.ndarray
    quality: float  # The soft IoU with the coarse map, times SAM's own estimate of the IoU.


def list_regions(mask: np.ndarray) -> list[np.ndarray]:
    """Returns the connected regions of `mask` that are not negligible, largest first."""
    labels, _ = ndimage.label(mask, np.ones((3, 3)))
    areas = np.bincount(labels.ravel())[1:]
    order = np.argsort(-areas, kind="stable")[:MAX_REGION_COUNT]
    return [labels == i + 1 for i in order if areas[i] >= MIN_REGION_SHARE * areas.max()]


def convert_to_detection(probabilities: np.ndarray) -> Detection:
    """Returns the coarse map itself, for tracking without refinement."""
    mask = probabilities > 0.5
    return Detection(MAX_LOGIT * (2 * probabilities - 1), _compute_soft_iou(mask, probabilities))


def refine(frame: SamFrame, probabilities: np.ndarray) -> Detection:
    """Prompts the decoder inside each region, and keeps the masks that best explain the map."""
    probabilities = FOREGROUND_ODDS * probabilities / (1 + (FOREGROUND_ODDS - 1) * probabilities)
    regions = list_regions(probabilities > 0.5)
    if not regions:
        return Detection(frame.create_empty_logits(), 0.0)
    proposals = [
        frame.runner.propose_masks(frame.features, prompt)
        for region in regions
        for prompt in _create_prompts(region, region.sum() / regions[0].sum())
    ]
    logits, predicted_ious = (np.concatenate(values) for values in zip(*proposals, strict=True))
    # A small region can add only a small share of the IoU.
    min_gain = MIN_IOU_GAIN * np.sqrt(regions[-1].sum() / sum(region.sum() for region in regions))
    chosen = _choose_masks(logits > 0, predicted_ious, probabilities, min_gain)
    if not chosen:
        return Detection(convert_to_detection(probabilities).logits, 0.0)
    union = logits[chosen].max(axis=0)
    confidence = np.average(predicted_ious[chosen], weights=(logits[chosen] > 0).sum(axis=(1, 2)))
    return Detection(union, _compute_soft_iou(union > 0, probabilities) * float(confidence))


def _compute_soft_iou(mask: np.ndarray, probabilities: np.ndarray) -> float:
    intersection = probabilities[mask].sum()
    return float(intersection / (mask.sum() + probabilities.sum() - intersection + 1e-6))


def _create_prompts(region: np.ndarray, relative_area: float) -> Iterator[Points]:
    """Yields the region's box with interior points, and then single points."""
    count = max(round(MAX_POINTS_PER_REGION * np.sqrt(relative_area)), 1)
    points = _find_interior_points(region, max(count, POINTS_WITH_BOX))
    rows, columns = np.nonzero(region)
    box = [(columns.min() - 0.5, rows.min() - 0.5), (columns.max() + 0.5, rows.max() + 0.5)]
    box_labels = [PointLabel.BOX_TOP_LEFT, PointLabel.BOX_BOTTOM_RIGHT]

    def create_prompt(cells: list[tuple[float, float]], labels: list[PointLabel]) -> Points:
        coordinates = np.zeros((2 + POINTS_WITH_BOX, 2), np.float32)
        coordinates[: len(cells)] = (np.array(cells) + 0.5) * LOGIT_STRIDE - 0.5
        padding = [PointLabel.UNUSED] * (len(coordinates) - len(labels))
        return Points(coordinates, np.array(labels + padding, np.int32))  # type: ignore[arg-type]

    labels = box_labels + [PointLabel.FOREGROUND] * POINTS_WITH_BOX
    yield create_prompt([*box, *points[:POINTS_WITH_BOX]], labels)
    for point in points[:count]:
        yield create_prompt([point], [PointLabel.FOREGROUND])


def _find_interior_points(region: np.ndarray, count: int) -> list[tuple[float, float]]:
    """Returns (x, y) cells that are far from both the boundary and the earlier points."""
    depth = ndimage.distance_transform_edt(np.pad(region, 1))[1:-1, 1:-1]
    rows, columns = np.nonzero(region)
    points: list[tuple[float, float]] = []
    spacing = np.full(len(rows), float(sum(region.shape)))
    for _ in range(count):
        best = np.argmax(depth[rows, columns] * spacing)
        points.append((columns[best], rows[best]))
        spacing = np.minimum(spacing, np.hypot(columns - columns[best], rows - rows[best]))
    return points


def _choose_masks(
    masks: np.ndarray, predicted_ious: np.ndarray, probabilities: np.ndarray, min_gain: float
) -> list[int]:
    """Adds masks greedily while they raise the union's soft IoU with `probabilities`."""
    remaining = masks.reshape(len(masks), -1).astype(np.float32)
    weights = np.stack([probabilities.ravel(), 1 - probabilities.ravel()], axis=1)
    intersection, union, iou = 0.0, float(probabilities.sum()), 0.0
    chosen: list[int] = []
    while True:
        inside, outside = (remaining @ weights).T
        gains = (intersection + inside) / (union + outside) - iou
        best = int(np.argmax(np.where(predicted_ious >= MIN_PREDICTED_IOU, gains, -1)))
        if gains[best] < min_gain or predicted_ious[best] < MIN_PREDICTED_IOU:
            return chosen
        chosen.append(best)
        intersection = intersection + inside[best]
        union = union + outside[best]
        iou = iou + gains[best]
        remaining *= 1 - remaining[best]
