"""Translating a few-shot model's config into the explicit arguments that the library takes."""

import dataclasses
from functools import partial
from pathlib import Path

from ml_collections import ConfigDict

from mmc_jax.cli.experiment import check_no_differences, get_architecture_fields
from mmc_jax.evaluation.segment_protocol import SegmentVideo
from mmc_jax.inference.segmenter import Segmenter
from mmc_jax.models.architecture import Architecture
from mmc_jax.tasks.preprocessing import Preprocessing
from mmc_jax.weights.model_directory import StoredModel


def get_architecture(config: ConfigDict) -> Architecture:
    return Architecture(**get_architecture_fields(config))


def get_preprocessing(config: ConfigDict) -> Preprocessing:
    return Preprocessing(config.data.image_size, config.data.resize_mode)


def create_segment_function(config: ConfigDict, model: StoredModel) -> SegmentVideo:
    stages, segmenter = model.config.stages, Segmenter(model, config.dtype)
    voting = None if stages.refine or stages.track else config.eval.voting
    return partial(segmenter.segment_video, quality=config.eval.quality, voting=voting)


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
    check_no_differences(model.source, differences)
