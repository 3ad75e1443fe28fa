"""Translating a config into the explicit arguments that the library takes."""

import dataclasses
from pathlib import Path

from ml_collections import ConfigDict

from mmc_jax.errors import InputError
from mmc_jax.models.architecture import Architecture
from mmc_jax.tasks.preprocessing import Preprocessing
from mmc_jax.weights.model_directory import StoredModel


def get_architecture(config: ConfigDict) -> Architecture:
    return Architecture(**{k: v for k, v in config.model.items() if k != "backbone_weights"})


def get_preprocessing(config: ConfigDict) -> Preprocessing:
    return Preprocessing(config.data.image_size, config.data.resize_mode)


def get_data_directory(config: ConfigDict, workdir: Path) -> Path:
    if config.data.data_dir and "://" not in config.data.data_dir:
        return Path(config.data.data_dir).expanduser()
    if config.data.name == "generated_videos" and not config.data.data_dir:
        return workdir / "data"
    raise InputError(
        f"data.data_dir is {config.data.data_dir!r}. Pass --config.data.data_dir=DIR, with the "
        "local --data_dir of `prepare`."
    )


def check_model_settings(config: ConfigDict, model: StoredModel, *, fine_tuning: bool) -> None:
    """Refuses a config that describes another model.

    Fine-tuning may change the settings that leave the tensors' meaning intact.
    """
    architecture, preprocessing = model.config.architecture, model.config.preprocessing
    stored = {f"model.{key}": value for key, value in dataclasses.asdict(architecture).items()}
    del stored["model.dropout_rate"]
    if fine_tuning or not architecture.has_clip_decoder:
        del stored["model.clip_length"]
    if not fine_tuning:
        stored["data.image_size"] = preprocessing.image_size
        stored["data.resize_mode"] = preprocessing.resize_mode
    if not fine_tuning and model.config.training.fold is not None:
        stored["data.fold"] = model.config.training.fold
    differences = [
        f"{key} is {config[key]!r}, but the model has {value!r}"
        for key, value in stored.items()
        if key.partition(".")[2] in config[key.partition(".")[0]] and config[key] != value
    ]
    # The model's own backbone always runs, so only an explicit request for another is an error.
    requested, origin = config.model.backbone_weights, model.config.backbone_weights
    if requested not in ("imagenet", origin.kind, origin.name) and not (
        origin.kind == "checkpoint" or Path(requested).name == origin.name
    ):
        differences.append(
            f"model.backbone_weights is {requested!r}, but the model has {origin.name!r}"
        )
    if differences:
        raise InputError(
            "\n  ".join([f"The config does not match the model {model.source}:", *differences])
            + "\nPass the variant and the overrides that the model was trained or converted with."
        )
