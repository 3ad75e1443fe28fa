"""Builders of small text models and datasets."""

import dataclasses
from functools import cache

import numpy as np

from mmc_jax.cli.config_files import load_config
from mmc_jax.cli.referring.settings import get_architecture, get_preprocessing
from mmc_jax.data_pipelines.generated_sentences import render_video
from mmc_jax.tasks.tokenizer import Tokenizer, create_word_tokenizer
from mmc_jax.weights.model_config import TrainingRecord
from mmc_jax.weights.referring_initialization import create_initial_tensors
from mmc_jax.weights.referring_model import ReferringConfig, StoredReferringModel

SENTENCES = [text for text, _ in render_video([0])[2].values()]


@cache
def create_text_model(variant):
    """Its weights are random, and its masks depend on the sentence and on the other frames."""
    config = load_config(f"sentences:{variant}", {})
    tokenizer = create_word_tokenizer(SENTENCES)
    architecture = dataclasses.replace(
        get_architecture(config),
        vocabulary_size=Tokenizer(tokenizer).vocabulary_size,
    )
    rng = np.random.default_rng(0)
    tensors = {
        name: x + rng.normal(0, 0.02, x.shape).astype(np.float32)
        for name, x in create_initial_tensors(architecture, "random", "random", seed=0).items()
    }
    tensors["controller.layers.2.bias"][-1] += 1.5  # About half of the pixels are foreground.
    preprocessing = get_preprocessing(config)
    model_config = ReferringConfig(architecture, preprocessing, TrainingRecord(None, "untrained"))
    return StoredReferringModel(model_config, tensors, tokenizer, "the test model")


def create_frames(count):
    return np.concatenate([render_video([seed])[0] for seed in range(-(-count // 6))])[:count]
