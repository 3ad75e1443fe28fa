import numpy as np
import pytest

from mmc_jax.models.hypercorrelation import Tap
from mmc_jax.training.feature_cache import FeatureCache

FEATURE_BYTES = 2 * 4


@pytest.mark.parametrize(("cached_count", "expected_calls"), [(0, 12), (1, 9), (9, 3)])
def test_features_are_cached_up_to_the_limit_and_computed_beyond_it(cached_count, expected_calls):
    calls = []

    def encode(image):
        calls.append(image)
        return [[Tap(np.float32([10 * image.mean()]), np.float32([1]))]]

    images = np.broadcast_to(
        np.uint8([[1, 2], [3, 1], [2, 3]])[..., None, None, None], (3, 2, 4, 4, 3)
    )
    batch = {"query_images": images[:, :1], "support_images": images[:, 1:]}
    read = FeatureCache(encode, cached_count * FEATURE_BYTES).wrap(
        lambda steps: (batch for _ in steps)
    )

    for actual in read(range(2)):
        assert actual["query_features"][0][0].values.tolist() == [[10], [30], [20]]
        assert actual["support_features"][0][0].values.tolist() == [[20], [10], [30]]
    assert len(calls) == expected_calls
