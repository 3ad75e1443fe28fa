"""The dynamic stream's backbone weights, from a file or a seed."""

from pathlib import Path

from mmc_jax.errors import InputError
from mmc_jax.files import compute_sha256
from mmc_jax.weights.backbone_weights import BackboneOrigin, create_random_tensors
from mmc_jax.weights.tensor_files import read_tensors
from mmc_jax.weights.torch_layout import Shapes, Tensors, check_tensors

PREFIX = "dynamic_backbone."
X3D_M_URL = "https://dl.fbaipublicfiles.com/pytorchvideo/model_zoo/kinetics/X3D_M.pyth"


def remove_x3d_head(tensors: Tensors) -> Tensors:
    return {name: x for name, x in tensors.items() if not name.startswith("blocks.5.")}


def load_dynamic_backbone(
    source: str, shapes: Shapes, seed: int
) -> tuple[Tensors, BackboneOrigin | None]:
    """Loads the value of `model.dynamic_weights`. `shapes` are those of the whole model."""
    shapes = {name: shape for name, shape in shapes.items() if name.startswith(PREFIX)}
    if not shapes:
        return {}, None
    if source == "random":
        return create_random_tensors(shapes, seed), BackboneOrigin("random", f"seed {seed}")
    if not source:
        raise InputError(
            f"The dynamic stream needs X3D's weights. Download {X3D_M_URL}, and pass "
            "--config.model.dynamic_weights=FILE. The value `random` uses untrained ones."
        )
    path = Path(source).expanduser()
    tensors = {PREFIX + name: x for name, x in remove_x3d_head(read_tensors(path)).items()}
    check_tensors(tensors, shapes, path)
    return tensors, BackboneOrigin("file", path.name, compute_sha256(path))
