"""Conversion between HSNet's PyTorch checkpoints and model directories."""

import dataclasses
import warnings
from pathlib import Path

import numpy as np

from mmc_jax.files import compute_sha256
from mmc_jax.models.architecture import Architecture
from mmc_jax.tasks.preprocessing import Preprocessing
from mmc_jax.weights.backbone_weights import (
    PREFIX,
    BackboneOrigin,
    load_backbone,
    remove_classifier,
)
from mmc_jax.weights.model_config import ModelConfig, TrainingRecord
from mmc_jax.weights.model_directory import (
    StoredModel,
    create_abstract_model,
)
from mmc_jax.weights.tensor_files import is_safetensors, read_tensors, write_tensors
from mmc_jax.weights.torch_layout import Tensors, check_tensors, get_tensor_shapes

# The (out, in) shapes of torchvision's classifier layers, which HSNet holds but never runs.
_RESNET_CLASSIFIER = {"fc": (1000, 2048)}
_CLASSIFIER_SHAPES = {
    "resnet50": _RESNET_CLASSIFIER,
    "resnet101": _RESNET_CLASSIFIER,
    "vgg16": {
        "classifier.0": (4096, 25088),
        "classifier.3": (4096, 4096),
        "classifier.6": (1000, 4096),
    },
}


def import_checkpoint(
    path: Path,
    architecture: Architecture,
    preprocessing: Preprocessing,
    backbone_weights: str,
    fold: int | None,
    seed: int,
) -> StoredModel:
    """`backbone_weights` and `seed` are used only if the checkpoint has no backbone."""
    if architecture.variant == "baseline":
        architecture = dataclasses.replace(architecture, square_upsampling=True)
    model = create_abstract_model(architecture)
    model.check_image_size(preprocessing.image_size)
    shapes = get_tensor_shapes(model)

    tensors = remove_classifier(read_tensors(path))
    if any(name.startswith(PREFIX) for name in tensors):
        origin = BackboneOrigin("checkpoint", path.name, compute_sha256(path))
    else:
        backbone, origin = load_backbone(architecture.backbone, backbone_weights, shapes, seed)
        tensors |= backbone
    check_tensors(tensors, shapes, path)
    training = TrainingRecord(fold, checkpoint=f"converted from {path.name}; selection unknown")
    return StoredModel(
        ModelConfig(architecture, preprocessing, origin, training), tensors, str(path)
    )


def export_checkpoint(model: StoredModel, path: Path) -> None:
    """Writes the state dict of HSNet inside `DataParallel`, as its `test.py` loads it."""
    architecture = model.config.architecture
    height, width = model.config.preprocessing.image_size
    if (
        architecture.variant == "baseline"
        and not architecture.square_upsampling
        and height != width
    ):
        warnings.warn(
            f"{model.source} upsamples to (2h, 2w) in its head, and HSNet's code to (2w, 2w). "
            f"Their outputs differ at {height}x{width}; see docs/pytorch.md.",
            stacklevel=2,
        )
    tensors = dict(model.tensors)
    if not is_safetensors(path):
        tensors |= _create_zero_classifier(architecture.backbone)
    write_tensors(path, {f"module.{name}": tensor for name, tensor in tensors.items()})


def _create_zero_classifier(backbone: str) -> Tensors:
    """A strict `load_state_dict` requires these tensors."""
    tensors: Tensors = {}
    for layer, shape in _CLASSIFIER_SHAPES.get(backbone, {}).items():
        tensors[f"{PREFIX}{layer}.weight"] = np.zeros(shape, np.float32)
        tensors[f"{PREFIX}{layer}.bias"] = np.zeros(shape[0], np.float32)
    return tensors
