"""What `train` runs for a few-shot model."""

import dataclasses
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from flax import nnx
from ml_collections import ConfigDict

from mmc_jax.cli import experiment
from mmc_jax.cli.fewshot.dataset_evaluation import DatasetEvaluation
from mmc_jax.cli.fewshot.settings import check_model_settings, get_architecture, get_preprocessing
from mmc_jax.cli.recipe import Recipe, get_schedule
from mmc_jax.data_pipelines.episode_pipeline import read_batches
from mmc_jax.errors import InputError, format_names
from mmc_jax.models.factory import AnyFewShotModel
from mmc_jax.tasks.catalog import Catalog, ClassSplit
from mmc_jax.tasks.episodes import EpisodeSampler
from mmc_jax.tasks.fewshot import FewShotTask
from mmc_jax.tasks.fewshot_predictor import FewShotPredictor
from mmc_jax.tasks.task import BatchReader
from mmc_jax.training.feature_cache import FeatureCache
from mmc_jax.training.initialization import create_initial_tensors
from mmc_jax.training.optimizer import create_optimizer
from mmc_jax.weights.backbone_weights import load_backbone
from mmc_jax.weights.dynamic_weights import load_dynamic_backbone
from mmc_jax.weights.model_config import (
    ModelConfig,
    Stages,
    TrainingRecord,
)
from mmc_jax.weights.model_directory import (
    StoredModel,
    create_abstract_model,
    load_model,
)
from mmc_jax.weights.torch_layout import export_tensors, get_tensor_shapes


def create_recipe(config: ConfigDict, workdir: Path) -> Recipe:
    settings = config.train
    get_architecture(config)
    task = FewShotTask(get_preprocessing(config), settings.dice_weight)
    index = experiment.open_configured_dataset(config, workdir)
    catalog = index.catalog.split_images(config.data.holdout_modulus, "train")
    catalog = catalog.drop_small_masks(settings.min_mask_share)
    classes = catalog.split_classes(config.data.fold, "train")
    schedule = get_schedule(
        config, settings.epochs * settings.episodes_per_class * len(classes.class_ids)
    )
    optimizer = create_optimizer(
        settings.learning_rate, settings.weight_decay, settings.schedule, schedule.steps
    )
    sampler = _create_sampler(config, catalog, classes)
    class_names = [catalog.class_names[class_id] for class_id in classes.class_ids]
    training = TrainingRecord.describe_last_step(
        config.data.fold, catalog.release, class_names, schedule.steps
    )
    start = _create_starting_model(config, training)
    summary, evaluation = list(_describe_classes(catalog, classes, settings.shots)), None
    try:
        experiment.check_ranges(config, ("eval",))
        evaluation = DatasetEvaluation(config, index)
    except InputError as error:
        if settings.eval_every_steps:
            raise
        summary.append(f"`eval` will have nothing to score. {error}")

    def update_model(params: nnx.State) -> StoredModel:
        return dataclasses.replace(start, tensors=start.tensors | export_tensors(params))

    def evaluate(params: nnx.State) -> dict[str, float]:
        assert evaluation is not None
        metrics = evaluation.score_model(update_model(params))["metrics"]
        return {name: x["mean"] for name, x in metrics.items() if x["mean"] is not None}

    def create_reader(model: AnyFewShotModel, batch_indices: list[int]) -> BatchReader:
        window_length = start.config.architecture.input_length
        read = partial(
            read_batches,
            index,
            sampler,
            task.preprocessing,
            batch_indices,
            window_length=window_length,
        )
        if not settings.feature_cache_gigabytes:
            return read
        encode = FewShotPredictor(model, task.preprocessing, config.dtype).encode_canvas
        return FeatureCache(encode, int(settings.feature_cache_gigabytes * 1e9)).wrap(read)

    origins = {"backbone": start.config.backbone_weights, "dynamic": start.config.dynamic_weights}
    file_hashes = {"data.data_dir (annotation SHA-256)": catalog.fingerprint} | {
        f"model.{name}_weights (SHA-256)": x.sha256 or x.name for name, x in origins.items() if x
    }
    return Recipe(
        task,
        optimizer,
        schedule,
        start.build_model,
        create_reader,
        partial(sampler.describe_batch, batch_size=settings.batch_size),
        evaluate,
        update_model,
        file_hashes,
        "\n".join(summary),
    )


def _create_sampler(config: ConfigDict, catalog: Catalog, classes: ClassSplit) -> EpisodeSampler:
    return EpisodeSampler(
        catalog,
        classes.class_ids,
        config.model.clip_length,
        config.train.shots,
        config.data.max_rotation_degrees,
        config.data.flip_probability,
        config.seed,
        config.data.absent_probability,
    )


def _create_starting_model(config: ConfigDict, training: TrainingRecord) -> StoredModel:
    """Returns the initial tensors, with the configuration of the model that training produces."""
    architecture = get_architecture(config)
    preprocessing = get_preprocessing(config)
    abstract_model = create_abstract_model(architecture)
    abstract_model.check_image_size(preprocessing.image_size)
    stages = Stages(**config.stages)
    if config.train.init_from == "scratch":
        shapes = get_tensor_shapes(abstract_model)
        tensors, origin = load_backbone(
            architecture.backbone, config.model.backbone_weights, shapes, config.seed
        )
        dynamic_tensors, dynamic_origin = load_dynamic_backbone(
            config.model.dynamic_weights, shapes, config.seed
        )
        tensors |= dynamic_tensors | create_initial_tensors(architecture, config.seed)
    else:
        parent = load_model(config.train.init_from)
        check_model_settings(config, parent, fine_tuning=True)
        tensors, origin = parent.tensors, parent.config.backbone_weights
        dynamic_origin = parent.config.dynamic_weights
        square_upsampling = parent.config.architecture.square_upsampling
        architecture = dataclasses.replace(architecture, square_upsampling=square_upsampling)
        if stages == Stages():  # A fine-tuned model inherits stages that the config does not set.
            stages = parent.config.stages
        seen_classes = [*(parent.config.training.classes or []), *(training.classes or [])]
        training = dataclasses.replace(training, classes=list(dict.fromkeys(seen_classes)))
    model_config = ModelConfig(
        architecture, preprocessing, origin, training, stages, dynamic_origin
    )
    return StoredModel(model_config, tensors, config.train.init_from)


def _describe_classes(catalog: Catalog, classes: ClassSplit, shots: int) -> Iterator[str]:
    yield f"Training on {len(classes.class_ids)} classes of {catalog.release}."
    small_class_ids = [i for i in classes.class_ids if len(catalog.class_videos[i]) <= shots]
    for class_ids, message in (
        (classes.skipped_class_ids, "have fewer than two videos and are skipped"),
        (small_class_ids, f"have fewer than {shots} other videos, so supports share videos"),
    ):
        if class_ids:
            names = format_names(catalog.class_names[class_id] for class_id in class_ids)
            yield f"{len(class_ids)} classes {message}: {names}."
