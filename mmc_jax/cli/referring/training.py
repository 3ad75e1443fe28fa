"""What `train` runs for a text model."""

import dataclasses
from functools import partial
from pathlib import Path

from flax import nnx
from ml_collections import ConfigDict

from mmc_jax.cli import experiment
from mmc_jax.cli.recipe import Recipe, get_schedule
from mmc_jax.cli.referring.evaluation import SplitEvaluation
from mmc_jax.cli.referring.settings import (
    get_architecture,
    get_augmentation,
    get_preprocessing,
    load_matching_model,
)
from mmc_jax.data_pipelines.referring_pipeline import read_batches
from mmc_jax.errors import InputError
from mmc_jax.tasks.expressions import select_split
from mmc_jax.tasks.referring import ReferringTask
from mmc_jax.tasks.referring_preprocessing import normalize_text
from mmc_jax.tasks.referring_samples import ClipSampler, swap_sides
from mmc_jax.tasks.tokenizer import Tokenizer, create_word_tokenizer
from mmc_jax.training.optimizer import create_grouped_optimizer
from mmc_jax.weights.model_config import TrainingRecord
from mmc_jax.weights.referring_initialization import create_initial_tensors
from mmc_jax.weights.referring_model import ReferringConfig, StoredReferringModel, read_tokenizer
from mmc_jax.weights.referring_names import get_renames
from mmc_jax.weights.torch_layout import export_tensors


def create_recipe(config: ConfigDict, workdir: Path) -> Recipe:
    settings, data = config.train, config.data
    if not settings.init_from:
        raise InputError(
            "train.init_from is empty. The recipe fine-tunes a model directory that `convert` made "
            "from a released checkpoint. Pass that, or `scratch`."
        )
    task = ReferringTask(get_architecture(config).variant)
    augmentation = get_augmentation(config)
    index = experiment.open_configured_dataset(config, workdir)
    split = select_split(index.metadata, settings.split, "train.split")
    sampler = ClipSampler(
        index.catalog, split, data.clip_length, settings.batch_size, augmentation, config.seed
    )
    schedule = get_schedule(config, settings.epochs * sampler.sample_count)
    rates = {
        "backbone": settings.backbone_learning_rate,
        "text_encoder": settings.text_learning_rate,
    }
    rates["pooler"] = rates["text_encoder"]  # SOC's, which is part of RoBERTa.
    optimizer = create_grouped_optimizer(
        settings.learning_rate,
        rates,
        settings.weight_decay,
        settings.schedule,
        schedule.steps,
        settings.max_gradient_norm,
    )
    evaluation = SplitEvaluation(config, index) if settings.eval_every_steps else None
    training = TrainingRecord.describe_last_step(
        None, f"{index.catalog.release}, {split.name}", None, schedule.steps
    )
    start = _create_starting_model(config, sampler, training)
    tokenizer, renames = start.build_tokenizer(), get_renames(start.config.architecture)

    def update_model(params: nnx.State) -> StoredReferringModel:
        return dataclasses.replace(start, tensors=start.tensors | export_tensors(params, renames))

    def evaluate(params: nnx.State) -> dict[str, float]:
        assert evaluation is not None
        return evaluation.score_model(update_model(params))["metrics"]

    summary = (
        f"Training on {len(sampler.expressions)} expressions of {index.catalog.release}, "
        f"{split.name}, "
        f"with a global batch of {settings.batch_size}. Learning rates: backbone "
        f"{rates['backbone']}, text encoder {rates['text_encoder']}, others "
        f"{settings.learning_rate}."
    )
    return Recipe(
        task,
        optimizer,
        schedule,
        start.build_model,
        lambda _, batch_indices: partial(read_batches, index, sampler, tokenizer, batch_indices),
        sampler.describe_batch,
        evaluate,
        update_model,
        {"data.data_dir (annotation SHA-256)": index.catalog.fingerprint},
        summary,
    )


def _create_starting_model(
    config: ConfigDict, sampler: ClipSampler, training: TrainingRecord
) -> StoredReferringModel:
    architecture, source = get_architecture(config), config.train.init_from
    if source == "scratch":
        if architecture.text_encoder == "roberta_base":
            tokenizer = read_tokenizer()
        else:
            texts = [normalize_text(expression.text) for _, expression in sampler.expressions]
            tokenizer = create_word_tokenizer([*texts, *map(swap_sides, texts)])
        architecture = dataclasses.replace(
            architecture, vocabulary_size=Tokenizer(tokenizer).vocabulary_size
        )
        sources = config.model.backbone_weights, config.model.text_weights
        tensors = create_initial_tensors(architecture, *sources, config.seed)
    else:
        parent = load_matching_model(config, source)
        architecture = dataclasses.replace(
            parent.config.architecture, dropout_scale=architecture.dropout_scale
        )
        tensors, tokenizer = parent.tensors, parent.tokenizer_definition
    preprocessing = get_preprocessing(config)
    return StoredReferringModel(
        ReferringConfig(architecture, preprocessing, training), tensors, tokenizer, source
    )
