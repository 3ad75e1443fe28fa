import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as coco_mask

from mmc_jax.media.run_length import decode_run_lengths


def test_runs_are_column_major_and_start_with_background():
    assert decode_run_lengths([0, 1, 2, 3], (2, 3)).tolist() == [[1, 0, 1], [0, 1, 1]]


@given(st.integers(1, 300), st.integers(1, 300), st.sampled_from([0, 1e-4, 0.01, 0.5, 1]))
def test_compressed_strings_of_pycocotools_decode(height, width, change_rate):
    changes = np.random.default_rng(height).uniform(size=height * width) < change_rate
    mask = (np.cumsum(changes) % 2).astype(np.uint8).reshape(width, height).T
    text = coco_mask.encode(mask)["counts"].decode()
    np.testing.assert_array_equal(decode_run_lengths(text, (height, width)), mask)


@pytest.mark.parametrize("counts", [[1, 2], [4, 4], [7, -1], [2.5, 3.5], [], "12", "", "é", "6o"])
def test_invalid_runs_are_refused(counts):
    with pytest.raises(ValueError, match=r"run.length"):
        decode_run_lengths(counts, (2, 3))
