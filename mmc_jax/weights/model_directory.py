"""The model directory: `config.json` and `model.safetensors`."""

import os
from dataclasses import dataclass
from pathlib import Path

from mmc_jax.files import stage_outputs
from mmc_jax.layers.initializers import create_abstract_module
from mmc_jax.models.architecture import Architecture
from mmc_jax.models.factory import AnyFewShotModel, create_model
from mmc_jax.storage import to_path
from mmc_jax.weights.backbone_weights import PREFIX, download_backbone
from mmc_jax.weights.hub import WEIGHTS_FILENAME
from mmc_jax.weights.model_config import (
    CONFIG_FILENAME,
    ModelConfig,
    read_model_config,
    write_model_config,
)
from mmc_jax.weights.tensor_files import read_tensors, write_tensors
from mmc_jax.weights.torch_layout import Tensors, check_tensors, get_tensor_shapes, load_tensors

PRETRAINED_DIRECTORY = Path(__file__).parents[1] / "pretrained"
FILENAMES = (WEIGHTS_FILENAME, CONFIG_FILENAME)


@dataclass(frozen=True)
class StoredModel:
    """A model's settings and all of its tensors in PyTorch form, the backbone included."""

    config: ModelConfig
    tensors: Tensors
    source: str  # Names the model in error messages.

    def build_model(self) -> AnyFewShotModel:
        model = create_abstract_model(self.config.architecture)
        return load_tensors(model, self.tensors, self.source)

    def check_consistency(self) -> None:
        """Checks the tensors and the image size against the network, without building it."""
        model = create_abstract_model(self.config.architecture)
        check_tensors(self.tensors, get_tensor_shapes(model), self.source)
        model.check_image_size(self.config.preprocessing.image_size)

    def save(self, directory: Path, *, overwrite: bool) -> None:
        tensors = self.tensors
        if not self.config.backbone_weights.is_stored:
            tensors = {name: x for name, x in tensors.items() if not name.startswith(PREFIX)}
        with stage_outputs(directory, FILENAMES, overwrite=overwrite) as staging_directory:
            write_tensors(staging_directory / WEIGHTS_FILENAME, tensors)
            write_model_config(staging_directory, self.config)


def create_abstract_model(architecture: Architecture) -> AnyFewShotModel:
    """Returns a model whose variables have shapes but no values."""
    return create_abstract_module(lambda rngs: create_model(architecture, rngs))


def find_model_directory(name: str | os.PathLike[str]) -> Path:
    return PRETRAINED_DIRECTORY if name == "pretrained" else to_path(name)


def load_model(name: str | os.PathLike[str]) -> StoredModel:
    """Loads a model directory or "pretrained", and downloads its backbone if that is referenced."""
    directory = find_model_directory(name)
    config = read_model_config(directory)
    tensors = read_tensors(directory / WEIGHTS_FILENAME)
    origin = config.backbone_weights
    if not origin.is_stored:
        tensors |= download_backbone(origin.name, origin.sha256)[0]
    return StoredModel(config, tensors, str(directory))
