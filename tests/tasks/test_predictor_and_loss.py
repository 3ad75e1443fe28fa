import jax
import numpy as np
import pytest
from scipy import ndimage
from scipy.special import log_softmax

from mmc_jax.layers.computation import use_platform
from mmc_jax.tasks.fewshot import FewShotTask
from mmc_jax.tasks.fewshot_predictor import FewShotPredictor
from tests.support import create_disc, create_stored_model


@pytest.fixture(scope="module")
def model_and_predictor():
    # In the query variant, the frames of a clip affect each other.
    stored = create_stored_model("query")
    model = stored.build_model()
    return model, FewShotPredictor(model, stored.config.preprocessing)


def create_images(*shape):
    return np.random.default_rng(shape).uniform(0, 255, (*shape, 48, 64, 3)).astype(np.float32)


def predict(predictor, frames, images, masks):
    supports = [predictor.encode_support(x, [m])[0] for x, m in zip(images, masks, strict=True)]
    outputs = predictor.predict_logits(((frame, None) for frame in frames), [supports])
    return np.array([logits for [logits], _ in outputs])


def test_short_clip_is_padded_with_its_last_frame(model_and_predictor):
    _, predictor = model_and_predictor
    frames, support = create_images(3), (create_images(1), [create_disc((48, 64))])
    actual = predict(predictor, frames, *support)
    assert len(actual) == 3
    np.testing.assert_array_equal(actual[2], predict(predictor, frames[[2, 2]], *support)[0])
    assert not np.allclose(actual[2], predict(predictor, frames[[2, 0]], *support)[0], atol=1e-6)


def test_accelerator_formulation_gives_the_same_logits(model_and_predictor):
    model, predictor = model_and_predictor
    masks = [create_disc((48, 64), (20, 30), 4 * radius) for radius in range(1, 7)]
    inputs = create_images(2), create_images(6), masks
    with use_platform("tpu"):
        actual = predict(FewShotPredictor(model, predictor.preprocessing), *inputs)
    np.testing.assert_allclose(actual, predict(predictor, *inputs), atol=1e-5)


def test_bfloat16_logits_are_close_to_those_of_float32(model_and_predictor):
    model, predictor = model_and_predictor
    inputs = create_images(2), create_images(1), [create_disc((48, 64))]
    actual = predict(FewShotPredictor(model, predictor.preprocessing, "bfloat16"), *inputs)
    expected = predict(predictor, *inputs)
    assert actual.dtype == np.float32
    assert 1e-4 < np.abs(actual - expected).mean() / expected.std() < 0.05


def test_empty_support_mask_gives_finite_logits(model_and_predictor):
    _, predictor = model_and_predictor
    logits = predict(predictor, create_images(1), create_images(1), [np.zeros((48, 64), bool)])
    assert np.isfinite(logits).all()


def test_training_loss_is_cross_entropy_of_the_predictors_logits(model_and_predictor):
    """Covers batches of several episodes, frames and shots."""
    model, predictor = model_and_predictor
    rng = np.random.default_rng(0)
    batch = {
        "query_images": create_images(2, 2),
        "query_masks": rng.integers(0, 2, (2, 2, 48, 64)),
        "support_images": create_images(2, 3),
        "support_masks": rng.uniform(size=(2, 3, 48, 64)) > 0.9,
    }
    # Small masks, one in a corner, touch fewer blocks than the rest of their batch.
    batch["support_masks"][0, 0] = create_disc((48, 64), (20, 30), 7)
    batch["support_masks"][1, 2] = create_disc((48, 64), (44, 60), 9)
    losses = []
    for frames, truth, images, masks in zip(*batch.values(), strict=True):
        logits = ndimage.zoom(predict(predictor, frames, images, masks), (1, 1, 1, 2, 2), order=1)
        losses.append(
            -np.take_along_axis(log_softmax(logits, axis=2), truth[:, None, None], axis=2)
        )

    compute_loss = jax.jit(FewShotTask(predictor.preprocessing).compute_loss)
    loss, outputs = compute_loss(model, batch, None)

    np.testing.assert_allclose(loss, np.mean(losses), rtol=2e-6)
    assert outputs.predictions.shape == (2, 2, 48, 64)
