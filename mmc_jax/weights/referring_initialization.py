"""The tensors that MUTR or SOC starts from without a checkpoint."""

import math
import re
from pathlib import Path

import numpy as np

from mmc_jax.errors import InputError
from mmc_jax.models.referring.architecture import ReferringArchitecture
from mmc_jax.models.referring.swin import SWIN_SIZES
from mmc_jax.weights.backbone_weights import IMAGENET_REPOSITORIES
from mmc_jax.weights.hub import download_file
from mmc_jax.weights.referring_model import ROBERTA_REPOSITORY, get_network_shapes
from mmc_jax.weights.referring_names import BACKBONE_PREFIX, TEXT_PREFIX
from mmc_jax.weights.tensor_files import SUFFIXES, read_tensors
from mmc_jax.weights.torch_layout import Shapes, Tensors, check_tensors

PRETRAINED_BACKBONES = {
    "resnet50": IMAGENET_REPOSITORIES["resnet50"],
    "swin_t": "timm/swin_tiny_patch4_window7_224.ms_in1k",
    "swin_s": "timm/swin_small_patch4_window7_224.ms_in1k",
    "swin_b": "timm/swin_base_patch4_window7_224.ms_in22k",
    "swin_l": "timm/swin_large_patch4_window7_224.ms_in22k",
}
# Detection adds these to a classification backbone, and SOC's pooler is not in RoBERTa's file.
_NEW_TENSORS = r".*\.body\.norm\d\..*|text_encoder\.pooler\..*"


def create_initial_tensors(
    architecture: ReferringArchitecture, backbone_weights: str, text_weights: str, seed: int
) -> Tensors:
    """Each source is `pretrained`, `random`, a Hugging Face id or a file."""
    shapes, loaded = get_network_shapes(architecture), dict[str, np.ndarray]()
    for prefix, setting, source, default in (
        (
            BACKBONE_PREFIX,
            "backbone_weights",
            backbone_weights,
            PRETRAINED_BACKBONES.get(architecture.backbone),
        ),
        (
            TEXT_PREFIX,
            "text_weights",
            text_weights,
            ROBERTA_REPOSITORY if architecture.text_encoder == "roberta_base" else None,
        ),
    ):
        if source == "random":
            continue
        if source == "pretrained" and not (source := default or ""):
            raise InputError(
                f"model.{setting} is pretrained, but none are published on Hugging Face for this "
                "network. Pass a file, such as a Kinetics checkpoint of "
                "SwinTransformer/Video-Swin-Transformer, or `random`."
            )
        required = {
            name: x
            for name, x in shapes.items()
            if name.startswith(prefix) and not re.fullmatch(_NEW_TENSORS, name)
        }
        loaded |= _load_part(source, prefix, required)
    rng = np.random.default_rng(seed)
    return {
        name: loaded[name] if name in loaded else _initialize(name, shape, architecture, rng)
        for name, shape in sorted(shapes.items())
    }


def _load_part(source: str, prefix: str, shapes: Shapes) -> Tensors:
    path = Path(source).expanduser()
    stored = read_tensors(path if path.suffix.lower() in SUFFIXES else download_file(source)[0])
    # timm stores each patch merging with the stage after it.
    merging_shift = int(any(name.startswith("layers.3.downsample") for name in stored))
    is_video = f"{prefix}downsamples.0.norm.weight" in shapes
    merging = "downsamples.{}" if is_video else "layers.{}.downsample"
    tensors = {}
    for name, tensor in stored.items():
        name = re.sub(r"^(roberta|backbone)\.", "", name)
        name = prefix + re.sub(
            r"^layers\.(\d)\.downsample", lambda m: merging.format(int(m[1]) - merging_shift), name
        )
        if name in shapes:  # Kinetics patches span two frames.
            tensors[name] = tensor.sum(axis=2, keepdims=True) if tensor.ndim == 5 else tensor
    check_tensors(tensors, shapes, source)
    return tensors


def _initialize(
    name: str, shape: tuple[int, ...], architecture: ReferringArchitecture, rng: np.random.Generator
) -> np.ndarray:
    values: np.ndarray = np.zeros(shape, np.float32)
    if name.endswith("sampling_offsets.bias"):
        values = _create_offset_grid(architecture.head_count).ravel()
    elif name.endswith("relative_position_bias_table"):
        values = _create_locality_bias(SWIN_SIZES[architecture.backbone].window)[:, None] + values
    elif re.match(r"class_embed.*bias", name):
        values -= math.log(99)
    elif name == "bbox_embed.0.layers.2.bias":
        values[2:] = -2
    elif len(shape) == 1:
        values += name.endswith(("weight", "running_var"))
    elif re.search(r"(embeddings|embed|fq_pos|query_feat)(\.weight)?$", name):
        values = rng.standard_normal(shape, np.float32)
    elif not re.search(r"sampling_offsets|attention_weights|bbox_embed\.\d+\.layers\.2", name):
        bound = math.sqrt(6 / ((shape[0] + shape[1]) * math.prod(shape[2:])))
        values = rng.uniform(-bound, bound, shape)
    return values.astype(np.float32)


def _create_offset_grid(head_count: int) -> np.ndarray:
    """Each head looks in its own direction, at 1 to 4 cells, on each of the four levels."""
    angles = 2 * np.pi * np.arange(head_count) / head_count
    directions = np.stack([np.cos(angles), np.sin(angles)], axis=-1)
    directions /= np.abs(directions).max(axis=-1, keepdims=True)
    return np.tile(directions[:, None, None] * np.arange(1, 5)[:, None], (1, 4, 1, 1))


def _create_locality_bias(window: tuple[int, ...]) -> np.ndarray:
    """An untrained Swin prefers nearby cells, so in a video it compares each cell over time."""
    _, rows, columns = np.meshgrid(*(np.arange(1 - n, n) for n in window), indexing="ij")
    return -2.0 * np.hypot(rows, columns).ravel()
