import numpy as np
import pytest
from scipy.special import softmax

from mmc_jax.layers import attention


@pytest.mark.parametrize("chunk_scores", [10, 10**9])
@pytest.mark.parametrize(("query_batch", "key_batch"), [(2, 2), (1, 2), (2, 1)])
def test_attention_ignores_masked_keys(chunk_scores, query_batch, key_batch, monkeypatch):
    monkeypatch.setattr(attention, "CPU_CHUNK_SCORES", chunk_scores)
    rng = np.random.default_rng(0)
    queries, keys, values = (
        rng.normal(size=shape)
        for shape in ((query_batch, 7, 8), (key_batch, 5, 8), (key_batch, 5, 6))
    )
    is_valid = np.array([[1, 0, 1, 1, 0], [0, 1, 1, 1, 1]], bool)[:key_batch]

    actual = attention.attend(queries, keys, values, 2, is_valid)

    for index in range(2):
        q, valid = queries[index % query_batch], is_valid[index % key_batch]
        k, v = (x[index % key_batch][valid] for x in (keys, values))
        heads = zip(*(np.split(x, 2, axis=1) for x in (q, k, v)), strict=True)
        expected = np.hstack([softmax(q @ k.T / 2, axis=1) @ v for q, k, v in heads])
        np.testing.assert_allclose(actual[index], expected, atol=1e-5)
