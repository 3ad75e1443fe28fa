"""The content of a model directory's `config.json`."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mmc_jax.errors import InputError, check_choice, check_format_version
from mmc_jax.files import read_json, report_malformed_file, write_json
from mmc_jax.models.architecture import Architecture
from mmc_jax.models.sam2.hiera import HIERA_SIZES
from mmc_jax.storage import is_file
from mmc_jax.tasks.preprocessing import Preprocessing
from mmc_jax.weights.backbone_weights import BackboneOrigin

FORMAT_VERSION = 1
CONFIG_FILENAME = "config.json"
FEWSHOT_TASK, REFERRING_TASK = "fewshot", "referring"
TASK_DESCRIPTIONS = {FEWSHOT_TASK: "by example masks", REFERRING_TASK: "by sentence"}


@dataclass(frozen=True)
class TrainingRecord:
    """How the weights were obtained. Fields are None if a converted checkpoint does not say."""

    fold: int | None  # None if no class was held out.
    checkpoint: str  # Which checkpoint this is, and how it was selected.
    dataset: str | None = None
    classes: list[str] | None = None
    steps: int | None = None

    @classmethod
    def describe_last_step(
        cls, fold: int | None, dataset: str, classes: list[str] | None, steps: int
    ) -> "TrainingRecord":
        return cls(
            fold, f"the last one, at step {steps}; no score selected it", dataset, classes, steps
        )


@dataclass(frozen=True)
class Stages:
    """What SAM 2.1 does after the few-shot network, unless the caller overrides it."""

    refine: bool = False
    track: bool = False
    sam_size: str = "tiny"

    def __post_init__(self) -> None:
        check_choice("stages.sam_size", self.sam_size, HIERA_SIZES)


@dataclass(frozen=True)
class ModelConfig:
    architecture: Architecture
    preprocessing: Preprocessing
    backbone_weights: BackboneOrigin
    training: TrainingRecord
    stages: Stages = field(default_factory=Stages)
    dynamic_weights: BackboneOrigin | None = None


def write_model_config(directory: Path, config: ModelConfig) -> None:
    header = {"format_version": FORMAT_VERSION, "task": FEWSHOT_TASK}
    write_json(directory / CONFIG_FILENAME, header | dataclasses.asdict(config))


def read_config_content(directory: Path, task: str | None = None) -> dict[str, Any]:
    """Returns the parsed config.json, after checking its version and its `task`."""
    path = directory / CONFIG_FILENAME
    if not is_file(path):
        raise InputError(
            f"{directory} is not a model directory: it has no {CONFIG_FILENAME}. `train` writes "
            "one to WORKDIR/model, and `convert` makes one from a PyTorch checkpoint."
        )
    content = read_json(path)
    with report_malformed_file(path, "a model configuration written by `train` or `convert`"):
        check_format_version(path, content["format_version"], FORMAT_VERSION)
        check_choice(f"The task in {path}", content["task"], TASK_DESCRIPTIONS)
    if task not in (None, content["task"]):
        raise InputError(
            f"{directory} holds a model that segments {TASK_DESCRIPTIONS[content['task']]}, but "
            f"this needs one that segments {TASK_DESCRIPTIONS[task]}. Pass another model."
        )
    return content


def read_model_config(directory: Path) -> ModelConfig:
    content = read_config_content(directory, FEWSHOT_TASK)
    with report_malformed_file(directory / CONFIG_FILENAME, "the settings of a few-shot model"):
        return ModelConfig(
            Architecture(**content["architecture"]),
            Preprocessing(**content["preprocessing"]),
            BackboneOrigin(**content["backbone_weights"]),
            TrainingRecord(**content["training"]),
            Stages(**content.get("stages", {})),
            BackboneOrigin(**origin) if (origin := content.get("dynamic_weights")) else None,
        )
