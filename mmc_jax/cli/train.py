"""The `train` command."""

import dataclasses
import math
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

from flax import nnx
from ml_collections import ConfigDict

from mmc_jax.cli import experiment
from mmc_jax.cli.config_files import flatten_config, load_config
from mmc_jax.cli.dataset_evaluation import DatasetEvaluation
from mmc_jax.data_pipelines.episode_pipeline import read_batches
from mmc_jax.errors import format_names
from mmc_jax.files import remove_staging_directories
from mmc_jax.processes import (
    check_same_settings,
    check_shared_directory,
    is_main_process,
    run_on_main_process,
)
from mmc_jax.tasks.catalog import Catalog, ClassSplit
from mmc_jax.tasks.episodes import EpisodeSampler
from mmc_jax.tasks.fewshot import FewShotTask
from mmc_jax.tasks.fewshot_predictor import FewShotPredictor
from mmc_jax.tasks.task import BatchReader
from mmc_jax.training.feature_cache import FeatureCache
from mmc_jax.training.initialization import create_initial_tensors
from mmc_jax.training.locking import lock_workdir
from mmc_jax.training.loop import Schedule, Trainer
from mmc_jax.training.optimizer import create_optimizer
from mmc_jax.training.sharding import check_batch_size, create_mesh, list_local_batch_indices
from mmc_jax.training.workdir import MODEL_DIRECTORY, record_settings
from mmc_jax.weights.backbone_weights import load_backbone
from mmc_jax.weights.dynamic_weights import load_dynamic_backbone
from mmc_jax.weights.model_config import (
    CONFIG_FILENAME,
    ModelConfig,
    Stages,
    TrainingRecord,
    read_model_config,
)
from mmc_jax.weights.model_directory import (
    StoredModel,
    create_abstract_model,
    load_model,
    save_model,
)
from mmc_jax.weights.torch_layout import export_tensors, get_tensor_shapes

# A resumed run may change settings with these prefixes. The paths are compared by content.
RESUMABLE_CHANGES = (
    "eval.",
    "mesh.",
    "train.accumulation_steps",
    "train.rematerialize",
    "train.eval_every_steps",
    "data.cache_dir",
    "train.feature_cache_gigabytes",
    "train.steps",
    "train.epochs",
    "train.episodes_per_class",
    "train.log_every_steps",
    "train.image_every_steps",
    "train.checkpoint_every_steps",
    "data.data_dir",
    "model.backbone_weights",
    "model.dynamic_weights",
)
# A run may change these when it resumes, but its processes must agree on them.
SYNCHRONIZED_SETTINGS = (
    "mesh.shard_count",
    "train.accumulation_steps",
    "train.rematerialize",
    "train.steps",
    "train.epochs",
    "train.episodes_per_class",
    "train.checkpoint_every_steps",
    "train.eval_every_steps",
)


def run(arguments: Namespace) -> None:
    config, workdir = load_config(arguments.config, arguments.overrides), arguments.workdir
    settings = config.train
    experiment.check_ranges(config, ("train", "eval") if settings.eval_every_steps else ("train",))
    experiment.get_architecture(config)
    task = FewShotTask(experiment.get_preprocessing(config), settings.dice_weight)
    mesh = create_mesh(config.mesh.shard_count)
    check_batch_size(settings.batch_size, mesh.size, settings.accumulation_steps)
    check_shared_directory(workdir)
    index = experiment.open_configured_dataset(config, workdir)
    catalog = index.catalog.split_images(config.data.holdout_modulus, "train")
    catalog = catalog.drop_small_masks(settings.min_mask_share)
    classes = catalog.split_classes(config.data.fold, "train")
    schedule = _get_schedule(config, len(classes.class_ids))
    optimizer = create_optimizer(
        settings.learning_rate, settings.weight_decay, settings.schedule, schedule.steps
    )
    sampler = _create_sampler(config, catalog, classes)
    start = _create_starting_model(config, _describe_training(config, catalog, classes, schedule))
    evaluation = DatasetEvaluation(config, index) if settings.eval_every_steps else None

    def update_model(params: nnx.State) -> StoredModel:
        return dataclasses.replace(start, tensors=start.tensors | export_tensors(params))

    def evaluate(params: nnx.State) -> dict[str, float]:
        assert evaluation is not None
        metrics = evaluation.score_model(update_model(params))["metrics"]
        return {name: x["mean"] for name, x in metrics.items() if x["mean"] is not None}

    model_directory, run_settings = (
        workdir / MODEL_DIRECTORY,
        _get_run_settings(config, catalog, start),
    )
    check_same_settings(run_settings | {key: config[key] for key in SYNCHRONIZED_SETTINGS})
    with lock_workdir(workdir) as check_ownership:
        run_on_main_process(lambda: record_settings(workdir, run_settings))
        run_on_main_process(lambda: remove_staging_directories(model_directory))
        if run_on_main_process(lambda: _get_exported_step(model_directory)) == schedule.steps:
            print(f"Training is finished: {model_directory} holds step {schedule.steps}.")
            return
        if is_main_process():
            _print_classes(catalog, classes, settings.shots)
        model = start.build_model()
        batch_indices = list_local_batch_indices(settings.batch_size, mesh)
        read: BatchReader = partial(
            read_batches,
            index,
            sampler,
            task.preprocessing,
            batch_indices,
            window_length=start.config.architecture.input_length,
        )
        if settings.feature_cache_gigabytes:
            encode = FewShotPredictor(model, task.preprocessing, config.dtype).encode_canvas
            read = FeatureCache(encode, int(settings.feature_cache_gigabytes * 1e9)).wrap(read)
        describe = partial(sampler.describe_batch, batch_size=settings.batch_size)
        options = experiment.get_step_options(config)
        trainer = Trainer(task, optimizer, schedule, mesh, options, read, describe, evaluate)
        trained = update_model(trainer.train(model, workdir, check_ownership))
        run_on_main_process(lambda: save_model(model_directory, trained, overwrite=True))
    print(f"Wrote {model_directory}.")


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


def _get_schedule(config: ConfigDict, class_count: int) -> Schedule:
    settings, steps = config.train, config.train.steps
    if steps is None:
        episode_count = settings.epochs * settings.episodes_per_class * class_count
        steps = math.ceil(episode_count / settings.batch_size)
    return Schedule(
        steps,
        settings.log_every_steps,
        settings.image_every_steps,
        settings.checkpoint_every_steps,
        settings.eval_every_steps,
    )


def _describe_training(
    config: ConfigDict, catalog: Catalog, classes: ClassSplit, schedule: Schedule
) -> TrainingRecord:
    return TrainingRecord(
        config.data.fold,
        checkpoint=f"the last one, at step {schedule.steps}; no score selected it",
        dataset=catalog.release,
        classes=[catalog.class_names[class_id] for class_id in classes.class_ids],
        steps=schedule.steps,
    )


def _create_starting_model(config: ConfigDict, training: TrainingRecord) -> StoredModel:
    """Returns the initial tensors, with the configuration of the model that training produces."""
    architecture = experiment.get_architecture(config)
    preprocessing = experiment.get_preprocessing(config)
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
        experiment.check_model_settings(config, parent, fine_tuning=True)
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


def _get_run_settings(config: ConfigDict, catalog: Catalog, start: StoredModel) -> dict[str, Any]:
    settings = flatten_config(config)
    origin = start.config.backbone_weights
    fixed = {key: value for key, value in settings.items() if not key.startswith(RESUMABLE_CHANGES)}
    if config.train.schedule != "constant":  # The learning rate then depends on the run's length.
        fixed["train.steps"] = start.config.training.steps
    if dynamic := start.config.dynamic_weights:
        fixed["model.dynamic_weights (SHA-256)"] = dynamic.sha256 or dynamic.name
    return fixed | {
        "data.data_dir (annotation SHA-256)": catalog.fingerprint,
        "model.backbone_weights (SHA-256)": origin.sha256 or origin.name,
    }


def _get_exported_step(model_directory: Path) -> int | None:
    if not (model_directory / CONFIG_FILENAME).exists():
        return None
    return read_model_config(model_directory).training.steps


def _print_classes(catalog: Catalog, classes: ClassSplit, shots: int) -> None:
    print(f"Training on {len(classes.class_ids)} classes of {catalog.release}.")
    small_class_ids = [i for i in classes.class_ids if len(catalog.class_videos[i]) <= shots]
    for class_ids, message in (
        (classes.skipped_class_ids, "have fewer than two videos and are skipped"),
        (small_class_ids, f"have fewer than {shots} other videos, so supports share videos"),
    ):
        if class_ids:
            names = format_names(catalog.class_names[class_id] for class_id in class_ids)
            print(f"{len(class_ids)} classes {message}: {names}.")
