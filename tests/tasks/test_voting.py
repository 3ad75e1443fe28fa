import numpy as np
import pytest
from scipy.special import expit

from mmc_jax.tasks.voting import vote


def vote_on_margins(margins, rule="peak"):
    """`margins` has one row of pixels per shot."""
    logits = [np.array([[np.zeros(len(row))], [row]], np.float32) for row in margins]
    return np.asarray(vote(logits, np.eye(1), np.eye(len(margins[0])), rule))[0].tolist()


@pytest.mark.parametrize(
    ("vote_counts", "expected"),
    [
        ([5, 3, 2, 0], [True, True, False, False]),
        ([4, 2, 1, 0], [True, True, False, False]),
        ([2, 1, 0, 0], [True, True, False, False]),
        ([0, 0, 0, 0], [False, False, False, False]),
    ],
)
def test_threshold_is_half_of_the_peak_vote_count(vote_counts, expected):
    margins = [[1 if shot < count else -1 for count in vote_counts] for shot in range(5)]
    assert vote_on_margins(margins) == expected


@pytest.mark.parametrize("rule", ["peak", "mean"])
def test_tied_logits_are_background(rule):
    assert vote_on_margins([[0, 1e-3, -1e-3]], rule) == [False, True, False]


@pytest.mark.parametrize("shots", [1, 2, 7, 300])
def test_mean_rule_thresholds_the_mean_probability(shots):
    margins = np.random.default_rng(shots).normal(0, 3, (shots, 50))
    assert vote_on_margins(margins, "mean") == (expit(margins).mean(axis=0) > 0.5).tolist()
