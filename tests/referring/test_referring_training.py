import dataclasses

import jax
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmc_jax.cli.config_files import load_config
from mmc_jax.cli.referring.settings import get_augmentation
from mmc_jax.data_pipelines.datasets import prepare_dataset
from mmc_jax.data_pipelines.referring_pipeline import read_batches
from mmc_jax.layers.dropout import DropoutKeys
from mmc_jax.models.referring.network import Predictions
from mmc_jax.tasks.expressions import select_split
from mmc_jax.tasks.referring import ReferringTask
from mmc_jax.tasks.referring_loss import WEIGHTS, Target, compute_clip_loss
from mmc_jax.tasks.referring_samples import Augmentation, ClipSampler, draw_clip, swap_sides
from mmc_jax.training.optimizer import create_grouped_optimizer
from mmc_jax.weights.referring_model import load_referring_model
from tests.referring.support import create_text_model


@pytest.fixture
def read_steps(mevis_source, tmp_path):
    index = prepare_dataset("mevis", mevis_source, tmp_path / "data")
    split = select_split(index.metadata, "train", "")
    tokenizer = create_text_model("mutr").build_tokenizer()

    def read(augmentation, batch_indices, steps, clip_length=3):
        sampler = ClipSampler(index.catalog, split, clip_length, 4, augmentation, seed=0)
        return list(read_batches(index, sampler, tokenizer, batch_indices, steps))

    return read


@pytest.mark.parametrize("variant", ["mutr", "soc"])
def test_clip_has_the_same_loss_terms_alone_and_in_a_batch(variant, read_steps):
    [batch] = read_steps(Augmentation((56,), 64, 0.5, 0.5, 0), range(2), range(1), clip_length=2)
    model, task = create_text_model(variant).build_model(), ReferringTask(variant)

    @jax.jit
    def compute(model, batch):
        keys = jax.random.split(jax.random.key(0), len(batch["sizes"]))
        return task.compute_terms(model, batch, DropoutKeys(keys))

    terms, masks = compute(model, batch)
    alone, alone_masks = compute(model, {name: x[1:] for name, x in batch.items()})
    for name, values in terms.items():
        assert alone[name][0] == pytest.approx(float(values[1]), rel=1e-5)
    assert terms["dice"][0] != terms["dice"][1]
    np.testing.assert_array_equal(alone_masks[0], masks[1])


def test_augmented_masks_boxes_and_sentences_follow_the_frames(read_steps):
    tokenizer = create_text_model("mutr").build_tokenizer()
    left_ids, left_count = tokenizer.encode("the leftmost disc"), 0
    for batch in read_steps(Augmentation((96, 128), 160, 0.5, 0, 0), range(4), range(6)):
        assert batch["frames"].shape[2:] in ((96, 160, 3), (128, 160, 3))
        for frames, masks, boxes, (height, width), ids in zip(*batch.values(), strict=True):
            is_disc = frames.min(axis=-1) > 130
            assert is_disc[masks > 0].mean() > 0.97
            rows, columns = np.nonzero(masks[0])
            start = np.array([columns.min(), rows.min()])
            end = np.array([columns.max(), rows.max()]) + 1
            np.testing.assert_allclose(
                boxes[0] * [width, height, width, height],
                [*(start + end) / 2, *(end - start)],
                atol=2.5,
            )
            if ids[: len(left_ids)].tolist() == left_ids:
                left_count += 1
                assert abs(columns.min() - np.nonzero(is_disc[0])[1].min()) <= 2
    assert left_count >= 3


def test_hosts_read_their_share_of_the_same_batches(read_steps):
    augmentation = Augmentation((64, 96, 128), 160, 0.5, 0.5, 0.5)
    batches = read_steps(augmentation, range(4), range(4))[2:]
    for whole, share in zip(batches, read_steps(augmentation, [2, 3], range(2, 4)), strict=True):
        np.testing.assert_equal(share, {name: x[2:] for name, x in whole.items()})


def test_recipe_has_the_published_settings():
    config = load_config("mevis", {})
    train, augmentation = config.train, get_augmentation(config)
    assert (train.learning_rate, train.backbone_learning_rate, train.text_learning_rate) == (
        1e-4,
        6e-6,
        1e-5,
    )
    assert (train.epochs, train.max_gradient_norm, config.data.clip_length) == (2, 0.1, 5)
    assert len({augmentation.get_padded_size(x) for x in augmentation.short_sides}) <= 8


def test_each_group_has_its_learning_rate():
    optimizer = create_grouped_optimizer(
        0.1, {"backbone": 0.2, "text_encoder": 0.3}, 0, "step", 2, 0.1
    )
    params = {
        name: {"kernel": np.ones(1, np.float32)} for name in ("backbone", "head", "text_encoder")
    }
    state = optimizer.init(params)
    for factor in (1, 0.1):  # With a constant gradient, Adam's step is its rate.
        updates, state = optimizer.update(params, state, params)
        np.testing.assert_allclose(
            np.ravel(jax.tree.leaves(updates)), -factor * np.array([0.2, 0.1, 0.3]), 1e-4
        )


@pytest.mark.parametrize("variant", ["mutr", "soc"])
def test_empty_target_and_degenerate_boxes_give_finite_gradients(variant):
    shapes = (1, 2, 3, 1), (1, 2, 3, 4), (1, 2, 3, 4, 4), (1, 3, 8), (8,)
    target = Target(*jax.device_put([np.zeros((2, 16, 16)), np.zeros((2, 4)), np.zeros(2, bool)]))

    def compute_loss(predictions):
        return optax.tree.sum(
            compute_clip_loss(variant, predictions, target, WEIGHTS[variant]).terms
        )

    results = jax.jit(jax.value_and_grad(compute_loss))(Predictions(*map(np.zeros, shapes)))
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(results))


def test_flip_swaps_whole_words_only():
    assert (
        swap_sides("bright upright leftmost cat, left to right")
        == "bright upright rightmost cat, right to left"
    )


@given(st.integers(1, 40), st.integers(1, 8), st.data())
def test_clip_is_sorted_within_the_video_and_has_its_anchor(frame_count, length, data):
    anchor = data.draw(st.integers(0, frame_count - 1))
    frames = draw_clip(np.random.default_rng(anchor), anchor, frame_count, length).tolist()
    assert (len(frames), frames) == (length, sorted(frames))
    assert {anchor} <= set(frames) <= set(range(frame_count))


def test_fine_tuning_on_single_frames_updates_every_group_and_resumes(
    text_model_directory, mevis_source, tmp_path, run_cli, run_failing_cli
):
    run_cli("prepare", "mevis", "--source", mevis_source, "--data_dir", tmp_path / "data")
    settings = "data.name=mevis data.clip_length=1 train.batch_size=1 train.schedule=constant"
    settings += f" data.data_dir={tmp_path / 'data'} train.init_from={text_model_directory}"
    command = ["train", "--config=sentences", *(f"--config.{x}" for x in settings.split())]

    for steps in (1, 2):
        output = run_cli(*command, f"--config.train.steps={steps}", "--workdir", tmp_path / "run")

    assert "global batch of 1. Learning rates: backbone 0.002, text encoder 0.002" in output
    start, end = (
        load_referring_model(x).tensors for x in (text_model_directory, tmp_path / "run/model")
    )
    # Each step moves a weight by at most the rate, so the second continued from the first.
    for prefix in ("backbone.", "text_encoder.", "transformer.", "mti.", "pixel_decoder."):
        changes = [
            np.abs(x - start[name]).max() for name, x in end.items() if name.startswith(prefix)
        ]
        assert max(changes) == pytest.approx(2 * 0.002, rel=0.02)

    model = create_text_model("mutr")
    overflow = {"controller.layers.1.bias": np.full(32, 3e38, np.float32)}
    damaged = dataclasses.replace(model, tensors=model.tensors | overflow)
    damaged.save(tmp_path / "damaged", overwrite=False)
    options = f"--config.train.init_from={tmp_path / 'damaged'}", "--config.train.steps=2"
    output = run_failing_cli(*command, *options, "--workdir", tmp_path / "failed")
    assert all(text in output for text in ("step 1", "disc", "video_000"))


def test_recipe_refuses_to_start_without_a_model(tmp_path, run_failing_cli):
    assert "train.init_from is empty" in run_failing_cli(
        "train", "--config=mevis", "--workdir", tmp_path
    )
