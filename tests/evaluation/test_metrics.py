import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from mmc_jax.evaluation.metrics import (
    ScoreTotals,
    VideoConsistency,
    compute_boundary_f,
    compute_overall_scores,
)
from mmc_jax.evaluation.totals import describe_progress, summarize_totals
from tests.support import create_disc

seeds = st.integers(0, 10**6)


def create_totals(*overlaps):
    """Each frame has 200 pixels and the given (intersection, union)."""
    totals = ScoreTotals()
    for intersection, union in overlaps:
        totals.add_frame(np.arange(200)[None] < union, np.arange(200)[None] < intersection)
    return totals


def test_pooled_miou_and_mean_j_are_distinct():
    scores = create_totals((90, 100), (1, 10)).compute_scores()
    assert scores["pooled_miou"] == pytest.approx(100 * 91 / 110)
    assert scores["mean_j"] == pytest.approx(50)


def test_fb_iou_pools_classes_while_miou_averages_them():
    scores = compute_overall_scores([create_totals((90, 100)), create_totals((1, 10))])
    assert scores["pooled_miou"] == pytest.approx(50)
    assert scores["fb_iou"] == pytest.approx(50 * (91 / 110 + 290 / 309))


@pytest.mark.parametrize(("true_area", "expected"), [(0, 100), (50, 0)])
def test_empty_prediction_is_scored(true_area, expected):
    scores = create_totals((0, true_area)).compute_scores()
    assert (scores["mean_j"], scores["boundary_f"]) == (expected, expected)


def test_ignored_pixels_count_nowhere():
    totals = ScoreTotals()
    totals.add_frame(*np.array([[[1, 1, 0, 0, 0]], [[1, 0, 1, 1, 0]], [[0, 0, 0, 1, 1]]], bool))
    assert (totals.intersection.tolist(), totals.union.tolist()) == ([0, 1], [2, 3])


@given(seeds, st.integers(40, 400))
def test_boundary_f_equals_disc_dilation(seed, width):
    rng = np.random.default_rng(seed)
    masks = [ndimage.gaussian_filter(rng.normal(size=(90, width)), 6) > 0 for _ in range(2)]
    radius = math.ceil(0.008 * math.hypot(90, width))
    disc = create_disc((2 * radius + 1,) * 2, (radius, radius), radius)
    boundaries = []
    for mask in masks:
        padded = np.pad(mask, ((0, 1), (0, 1)), mode="edge")
        boundaries.append(
            (mask != padded[1:, :-1]) | (mask != padded[:-1, 1:]) | (mask != padded[1:, 1:])
        )
    recall, precision = (
        ndimage.binary_dilation(other, disc)[boundary].mean()
        for boundary, other in (boundaries, boundaries[::-1])
    )
    assert compute_boundary_f(*masks) == pytest.approx(
        2 * precision * recall / (precision + recall)
    )


@given(seeds, st.sampled_from([1, 3, 7, 12, 300]))
def test_video_consistency_equals_its_definition(seed, frame_count):
    truth, prediction = np.random.default_rng(seed).uniform(size=(2, frame_count, 6, 7)) < 0.9
    truth[:, 0] = prediction[:, 0] = True  # A streak that is longer than uint8 can count.
    consistency = VideoConsistency()
    for masks in zip(truth, prediction, strict=True):
        consistency.add_frame(*masks)

    expected = {}
    for window in (w for w in (3, 5, 7, 9, 11) if w <= frame_count):
        windows = [slice(start, start + window) for start in range(frame_count - window + 1)]
        expected[window] = np.mean([prediction[w].all(0)[truth[w].all(0)].mean() for w in windows])
    assert consistency.compute_scores() == pytest.approx(expected)


def test_running_score_averages_only_the_classes_seen_so_far():
    totals = {(0, 1): create_totals((8, 10)), (1, 1): create_totals((6, 10))}
    assert describe_progress([totals]) == "mean J 70.0 over 1 classes"
    totals[0, 5] = create_totals((1, 10))
    assert describe_progress([totals]) == "mean J 40.0 over 2 classes"


def test_summary_has_mean_and_spread_over_runs_and_names_its_classes():
    overlaps = {(0, 5): (2, 10), (0, 1): (8, 10), (1, 1): (6, 10), (1, 5): (0, 10)}
    totals = {key: create_totals(overlap) for key, overlap in overlaps.items()}
    summary = summarize_totals(totals, {1: "person", 5: "skateboard"})
    expected = {"mean": 40, "std": pytest.approx(math.sqrt(200)), "runs": [50, 30]}
    assert summary["metrics"]["mean_j"] == expected
    assert summary["metrics"]["vc_7"]["mean"] is None
    assert [(c["id"], c["name"], c["metrics"]["mean_j"]["mean"]) for c in summary["classes"]] == [
        (1, "person", 70),
        (5, "skateboard", 10),
    ]
