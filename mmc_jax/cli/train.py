"""The `train` command."""

import importlib
from argparse import Namespace
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from mmc_jax.cli import experiment
from mmc_jax.cli.config_files import flatten_config, load_config
from mmc_jax.cli.recipe import Recipe
from mmc_jax.files import remove_staging_directories
from mmc_jax.processes import (
    check_same_settings,
    check_shared_directory,
    is_main_process,
    run_on_main_process,
)
from mmc_jax.training.locking import lock_workdir
from mmc_jax.training.loop import Trainer
from mmc_jax.training.sharding import check_batch_size, create_mesh, list_local_batch_indices
from mmc_jax.training.workdir import MODEL_DIRECTORY, record_settings
from mmc_jax.weights.model_config import (
    CONFIG_FILENAME,
    read_config_content,
)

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
    "train.checkpoint_every_steps",
    "train.eval_every_steps",
)


def run(arguments: Namespace) -> None:
    config, workdir = load_config(arguments.config, arguments.overrides), arguments.workdir
    settings = config.train
    experiment.check_ranges(config, ("train", "eval") if settings.eval_every_steps else ("train",))
    mesh = create_mesh(config.mesh.shard_count)
    check_batch_size(settings.batch_size, mesh.size, settings.accumulation_steps)
    check_shared_directory(workdir)
    task_module = importlib.import_module(f"mmc_jax.cli.{config.task}.training")
    recipe: Recipe = task_module.create_recipe(config, workdir)
    run_settings, step_count = _get_run_settings(config, recipe), recipe.schedule.steps
    check_same_settings(
        run_settings | {key: config[key] for key in SYNCHRONIZED_SETTINGS} | {"steps": step_count}
    )

    model_directory = workdir / MODEL_DIRECTORY
    with lock_workdir(workdir) as check_ownership:
        run_on_main_process(lambda: record_settings(workdir, run_settings))
        run_on_main_process(lambda: remove_staging_directories(model_directory))
        if run_on_main_process(lambda: _get_exported_step(model_directory)) == step_count:
            print(f"Training is finished: {model_directory} holds step {step_count}.")
            return
        if is_main_process():
            print(recipe.summary)
        model = recipe.build_model()
        trainer = Trainer(
            recipe.task,
            recipe.optimizer,
            recipe.schedule,
            mesh,
            experiment.get_step_options(config),
            recipe.create_reader(model, list_local_batch_indices(settings.batch_size, mesh)),
            recipe.describe_batch,
            recipe.evaluate,
        )
        trained = recipe.update_model(trainer.train(model, workdir, check_ownership))
        run_on_main_process(lambda: trained.save(model_directory, overwrite=True))
    print(f"Wrote {model_directory}.")


def _get_run_settings(config: ConfigDict, recipe: Recipe) -> dict[str, Any]:
    settings = flatten_config(config)
    fixed = {key: value for key, value in settings.items() if not key.startswith(RESUMABLE_CHANGES)}
    if config.train.schedule != "constant":  # The learning rate then depends on the run's length.
        fixed["train.steps"] = recipe.schedule.steps
    return fixed | recipe.file_hashes


def _get_exported_step(model_directory: Path) -> int | None:
    if not (model_directory / CONFIG_FILENAME).exists():
        return None
    return read_config_content(model_directory).get("training", {}).get("steps")
