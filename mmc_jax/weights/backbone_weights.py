"""Backbone weights from Hugging Face, a local file or a seed."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mmc_jax.errors import InputError
from mmc_jax.files import compute_sha256
from mmc_jax.weights.hub import download_file
from mmc_jax.weights.tensor_files import SUFFIXES, read_tensors
from mmc_jax.weights.torch_layout import Shapes, Tensors, check_tensors

PREFIX = "backbone."
# torchvision's ImageNet V1 weights. Later ones give very different cosine similarities.
IMAGENET_REPOSITORIES = {
    "resnet50": "timm/resnet50.tv_in1k",
    "resnet101": "timm/resnet101.tv_in1k",
    "vgg16": "timm/vgg16.tv_in1k",
}
_UNUSED_PATTERN = re.compile(
    r"backbone\.((fc|classifier|pre_logits|head)\.|embeddings\.mask_token)"
)


@dataclass(frozen=True)
class BackboneOrigin:
    """Where a model's backbone came from. Only a Hugging Face backbone is not stored with it."""

    kind: str  # "huggingface", "file", "random" or "checkpoint".
    name: str  # The repository id, file name or seed.
    sha256: str | None = None  # Of the file.

    @property
    def is_stored(self) -> bool:
        return self.kind != "huggingface"


def remove_classifier(tensors: Tensors) -> Tensors:
    return {name: x for name, x in tensors.items() if not _UNUSED_PATTERN.match(name)}


def load_backbone(
    backbone: str, source: str, shapes: Shapes, seed: int
) -> tuple[Tensors, BackboneOrigin]:
    """Loads the value of `model.backbone_weights`. `shapes` are those of the whole model."""
    shapes = {name: shape for name, shape in shapes.items() if name.startswith(PREFIX)}
    if source == "random":
        return create_random_tensors(shapes, seed), BackboneOrigin("random", f"seed {seed}")
    if source == "imagenet":
        if backbone not in IMAGENET_REPOSITORIES:
            raise InputError(
                f"{backbone} has no ImageNet weights. Set model.backbone_weights to random or to "
                "a file."
            )
        source = IMAGENET_REPOSITORIES[backbone]

    path = Path(source).expanduser()
    if path.suffix.lower() in SUFFIXES or path.exists():
        tensors = _read_backbone_file(path)
        origin = BackboneOrigin("file", path.name, compute_sha256(path))
    else:
        tensors, origin = download_backbone(source)
    check_tensors(tensors, shapes, source)
    return tensors, origin


def download_backbone(
    repository: str, expected_sha256: str | None = None, filename: str = "model.safetensors"
) -> tuple[Tensors, BackboneOrigin]:
    path, sha256 = download_file(repository, expected_sha256, filename)
    return _read_backbone_file(path), BackboneOrigin("huggingface", repository, sha256)


def _read_backbone_file(path: Path) -> Tensors:
    return remove_classifier({PREFIX + name: x for name, x in read_tensors(path).items()})


def create_random_tensors(shapes: Shapes, seed: int) -> Tensors:
    """He-normal kernels, with three changes that keep cosine similarities informative.

    Kernels sum to zero over their input channels, which removes the mean that ReLU adds to every
    cell. Residual branches are scaled down, which keeps features local. The stem has a bias, so
    that a faint colour and a saturated one differ in direction.
    """
    rng = np.random.default_rng(seed)
    tensors = {}
    for name, shape in sorted(shapes.items()):
        if len(shape) > 1:
            tensors[name] = rng.standard_normal(shape, np.float32)
            tensors[name] *= math.sqrt(2 / math.prod(shape[1:]))
            # A depthwise kernel has one input channel, so it sums to zero over its first axis of
            # several cells instead. In X3D that is time, so it responds to motion.
            axis = next((i for i, length in enumerate(shape) if i and length > 1), 0)
            tensors[name] -= tensors[name].mean(axis=axis, keepdims=True)
        elif name == f"{PREFIX}bn1.bias":
            tensors[name] = 0.5 * rng.standard_normal(shape, np.float32)
        elif name.endswith(("bn3.weight", "norm_c.weight")):
            tensors[name] = np.full(shape, 0.25, np.float32)
        else:
            tensors[name] = np.full(shape, name.endswith(("weight", "running_var")), np.float32)
    return tensors
