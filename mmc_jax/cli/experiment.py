"""Translating the settings that all tasks share into the library's arguments."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from ml_collections import ConfigDict

from mmc_jax.cli.config_files import flatten_config
from mmc_jax.errors import InputError, check_choice, check_minimum
from mmc_jax.evaluation.fewshot import PROTOCOLS
from mmc_jax.inference.tracking.quality import QUALITIES
from mmc_jax.processes import run_on_main_process
from mmc_jax.storage import to_path
from mmc_jax.tasks.voting import VOTING_RULES
from mmc_jax.training.step import StepOptions
from mmc_jax.weights.model_config import FEWSHOT_TASK, REFERRING_TASK

if TYPE_CHECKING:
    from mmc_jax.data_pipelines.record_index import RecordIndex

MINIMUM_VALUES = {
    "train.batch_size": 1,
    "train.accumulation_steps": 0,
    "train.shots": 1,
    "train.epochs": 1,
    "train.episodes_per_class": 1,
    "train.dice_weight": 0,
    "train.feature_cache_gigabytes": 0,
    "train.eval_every_steps": 0,
    "eval.shots": 1,
    "eval.runs": 1,
    "eval.seed": 0,
    "eval.episode_count": 0,
}


def get_architecture_fields(config: ConfigDict) -> dict[str, Any]:
    return {key: value for key, value in config.model.items() if not key.endswith("_weights")}


def get_step_options(config: ConfigDict) -> StepOptions:
    train = config.train
    return StepOptions(config.seed, config.dtype, train.accumulation_steps, train.rematerialize)


def check_ranges(config: ConfigDict, sections: tuple[str, ...] = ("train", "eval")) -> None:
    for key, minimum in MINIMUM_VALUES.items():
        if key.startswith(sections) and key in flatten_config(config):
            check_minimum(key, config[key], minimum)
    if "eval" in sections and config.task == FEWSHOT_TASK:
        check_choice("eval.protocol", config.eval.protocol, (*PROTOCOLS, "segment"))
        check_choice("eval.voting", config.eval.voting, VOTING_RULES)
        check_choice("eval.quality", config.eval.quality, QUALITIES)


def open_configured_dataset(config: ConfigDict, workdir: Path) -> "RecordIndex":
    from mmc_jax.data_pipelines.datasets import GENERATORS, open_dataset  # Imports TensorFlow.

    settings = config.data
    if not (settings.data_dir or settings.name in GENERATORS):
        raise InputError(
            "data.data_dir is empty. Pass --config.data.data_dir=DIR, with the --data_dir of "
            "`prepare`."
        )
    directory = to_path(settings.data_dir) if settings.data_dir else workdir / "data"
    if settings.name in GENERATORS:  # One process generates it, and the others wait.
        run_on_main_process(lambda: open_dataset(settings.name, directory) and None)
    cache_directory = Path(settings.cache_dir).expanduser() if settings.cache_dir else None
    index = open_dataset(settings.name, directory, cache_directory)
    if ("splits" in index.metadata) != (config.task == REFERRING_TASK):
        raise InputError(
            f"data.name is {settings.name}, which is no dataset of the task {config.task}. Use its "
            "config."
        )
    if config.model.get("dynamic_backbone", "none") != "none" and index.catalog.test_videos is None:
        raise InputError(
            f"model.dynamic_backbone needs a dataset of clips, but {settings.name} stores single "
            "frames. Set data.name to a2d."
        )
    return index


def check_no_differences(source: str, differences: list[str]) -> None:
    if differences:
        raise InputError(
            "\n  ".join([f"The config does not match the model {source}:", *differences])
            + "\nPass the variant and the overrides that the model was trained or converted with."
        )
