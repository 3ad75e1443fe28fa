"""Translating a text model's config into the explicit arguments that the library takes."""

import dataclasses
from pathlib import Path

from ml_collections import ConfigDict

from mmc_jax.cli.experiment import check_no_differences, get_architecture_fields
from mmc_jax.inference.sub_videos import SubVideos
from mmc_jax.models.referring.architecture import ReferringArchitecture
from mmc_jax.tasks.referring_preprocessing import ReferringPreprocessing
from mmc_jax.tasks.referring_samples import Augmentation
from mmc_jax.weights.model_directory import find_model_directory
from mmc_jax.weights.referring_model import StoredReferringModel, load_referring_model


def get_architecture(config: ConfigDict) -> ReferringArchitecture:
    return ReferringArchitecture(**get_architecture_fields(config))


def get_preprocessing(config: ConfigDict) -> ReferringPreprocessing:
    settings = config.eval
    return ReferringPreprocessing(settings.short_side, settings.max_side, settings.normalize_text)


def get_augmentation(config: ConfigDict) -> Augmentation:
    return Augmentation(*(config.data[field.name] for field in dataclasses.fields(Augmentation)))


def get_sub_videos(config: ConfigDict) -> SubVideos:
    return SubVideos(config.eval.sampling, config.eval.sub_video_length)


def load_matching_model(config: ConfigDict, name: str | Path) -> StoredReferringModel:
    """Refuses a config that describes another network."""
    model = load_referring_model(find_model_directory(name))
    differences = [
        f"model.{key} is {config.model[key]!r}, but the model has {value!r}"
        for key, value in dataclasses.asdict(model.config.architecture).items()
        if key != "dropout_scale" and config.model.get(key, value) != value
    ]
    check_no_differences(model.source, differences)
    return model
