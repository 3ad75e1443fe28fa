import numpy as np
import pytest
from scipy import ndimage

from mmc_jax.data_pipelines.augmentation import rotate_and_flip
from mmc_jax.data_pipelines.datasets import open_dataset
from mmc_jax.data_pipelines.episode_pipeline import read_batches
from mmc_jax.data_pipelines.records import read_frame
from mmc_jax.data_pipelines.tensorflow_runtime import tf
from mmc_jax.tasks.episodes import EpisodeSampler
from mmc_jax.tasks.preprocessing import Preprocessing


@pytest.fixture(scope="module")
def index(data_directory):
    return open_dataset("generated_videos", data_directory)


def test_batches_do_not_depend_on_the_start_step_or_the_batch_share(index):
    sampler = EpisodeSampler(index.catalog, [1, 2, 3], 3, 2, 15, 0.5, seed=0)
    whole = list(read_batches(index, sampler, Preprocessing((48, 64)), range(4), range(5)))
    [share] = read_batches(index, sampler, Preprocessing((48, 64)), range(2, 4), range(3, 4))
    assert whole[0]["query_images"].shape == (4, 3, 48, 64, 3)
    assert whole[0]["support_masks"].shape == (4, 2, 48, 64)
    for name, values in share.items():
        np.testing.assert_array_equal(values, whole[3][name][2:])
        assert not np.array_equal(values, whole[4][name][2:])


@pytest.mark.parametrize("resize_mode", ["letterbox", "stretch"])
def test_training_and_inference_preprocess_alike(index, resize_mode):
    preprocessing = Preprocessing((53, 89), resize_mode)
    sampler = EpisodeSampler(index.catalog, [1, 2, 3], 2, 1, 0, 0, seed=0)
    [batch] = read_batches(index, sampler, preprocessing, range(1), range(1))
    episode = sampler.sample(0, 0)
    for role, frames in (("query", episode.query_frames), ("support", episode.support_frames)):
        for position, frame in enumerate(frames):
            image, mask = read_frame(index, frame, episode.class_id)
            actual_image, actual_mask = (
                batch[f"{role}_{n}"][0, position] for n in ("images", "masks")
            )
            # Batches are rounded to uint8, and Pillow also rounds between its two passes.
            np.testing.assert_allclose(actual_image, preprocessing.resize_image(image), atol=1)
            np.testing.assert_array_equal(actual_mask, preprocessing.resize_mask(mask))


@pytest.mark.parametrize(("degrees", "flip"), [(0.0, True), (12.0, False), (-15.0, True)])
def test_augmentation_equals_scipy_flip_and_rotation(degrees, flip):
    rng = np.random.default_rng(0)
    image = rng.uniform(0, 255, (21, 30, 3)).astype(np.float32)
    mask = rng.integers(0, 2, (21, 30, 1), np.uint8)
    actual = rotate_and_flip(*map(tf.constant, (image, mask, degrees, flip)))
    for result, source, order in zip(actual, (image, mask), (1, 0), strict=True):
        flipped = source[:, ::-1] if flip else source
        expected = ndimage.rotate(
            flipped, degrees, reshape=False, order=order, mode="grid-constant"
        )
        np.testing.assert_allclose(result, expected, atol=0.01)
