import jax
import numpy as np
import pytest
from scipy.special import softmax

from mmc_jax.models.match_descriptors import DESCRIPTOR_COUNT, describe_matches
from mmc_jax.models.matching import MatchingModel
from tests.support import create_disc


def create_cells(count):
    cells = np.random.default_rng(count).normal(size=(count, 6))
    return np.float32(cells / np.linalg.norm(cells, axis=1, keepdims=True))


def test_descriptors_equal_their_definitions():
    query, support, mask = create_cells(7), create_cells(9), np.float32([1, 1, 1, 0, 0, 0, 0, 0, 0])
    similarity, prototype = query @ support.T, support[:3].mean(axis=0)
    expected = {
        0: 4 * similarity[:, :3].max(axis=1).clip(0) - 2,
        1: 4 * similarity[:, 3:].max(axis=1).clip(0) - 2,
        2: 4 * query @ prototype / np.linalg.norm(prototype) - 2,
        8: 2 * softmax(similarity / 0.1, axis=1) @ mask - 1,
        9: 2 * softmax(similarity / 0.05, axis=1) @ mask - 1,
        12: np.log(7 * softmax(similarity / 0.05, axis=0)[:, :3].mean(axis=1) + 0.01) / 2,
        14: np.full(7, 4 * similarity[:, :3].max(axis=0).mean() - 2),
    }
    actual = jax.jit(describe_matches)(query, support.T, mask)
    assert actual.shape == (7, DESCRIPTOR_COUNT)
    for column, values in expected.items():
        np.testing.assert_allclose(actual[:, column], values, atol=1e-4)


@pytest.mark.parametrize("mask", [np.zeros(9), np.ones(9), np.eye(9)[0] / 196])
def test_descriptors_are_finite_for_degenerate_masks(mask):
    support = create_cells(9)
    assert np.isfinite(jax.jit(describe_matches)(-support[:7], support.T, np.float32(mask))).all()


def test_support_cells_hold_the_share_of_the_mask():
    mask = create_disc((28, 42), (20, 35), 0)
    mask[:14, :7] = True
    [shares] = MatchingModel.create_support([], mask[None]).masks
    np.testing.assert_allclose(shares[0], [[0.5, 0, 0], [0, 0, 1 / 196]], atol=1e-7)
