"""Reading and writing state dicts as safetensors or PyTorch files."""

import argparse
import io
import pickle
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType

import ml_dtypes  # noqa: F401  Registers bfloat16 with NumPy, which safetensors relies on.
import numpy as np
import safetensors
import safetensors.numpy

from mmc_jax.errors import InputError, check_choice
from mmc_jax.files import replace_atomically
from mmc_jax.storage import is_file, is_remote, write_locally
from mmc_jax.weights.torch_layout import Tensors

SUFFIXES = (".safetensors", ".pt", ".pth", ".pyth")
# Keys under which training scripts commonly nest a state dict.
_WRAPPER_KEYS = ("state_dict", "model_state_dict", "model_state", "model")
# Plain data that training scripts store beside the weights: their flags and their best score.
_DATA_TYPES = [
    argparse.Namespace,
    np.dtype,
    np.dtypes.Float32DType,
    np.dtypes.Float64DType,
    *(
        (np.float64().__reduce__()[0], f"numpy.{name}.multiarray.scalar")
        for name in ("core", "_core")
    ),
]


def is_safetensors(path: Path) -> bool:
    check_choice(f"The extension of {path}", path.suffix.lower(), SUFFIXES)
    return path.suffix.lower() == ".safetensors"


def read_tensors(path: Path) -> Tensors:
    """Returns float32 tensors, without `module.` prefixes and `num_batches_tracked` counters."""
    if not is_file(path):
        raise InputError(f"The weights file {path} does not exist. Check the path.")
    tensors = _read_safetensors(path) if is_safetensors(path) else _read_torch_file(path)
    return {
        name.removeprefix("module."): tensor.astype(np.float32, copy=False)
        for name, tensor in tensors.items()
        if not name.endswith("num_batches_tracked")
    }


def write_tensors(path: Path, tensors: Tensors, wrapper_key: str | None = None) -> None:
    """A PyTorch file holds the state dict under `wrapper_key`, if that is given."""
    arrays = {name: np.require(x, requirements=["C", "W"]) for name, x in tensors.items()}
    with replace_atomically(path) as temporary_path, write_locally(temporary_path) as local_path:
        try:
            if is_safetensors(path):
                local_path.touch()
                mode = local_path.stat().st_mode
                safetensors.numpy.save_file(arrays, local_path)
                local_path.chmod(mode)  # save_file makes it readable by its owner only.
            else:
                torch = _import_torch(path)
                state = {name: torch.from_numpy(x) for name, x in arrays.items()}
                with local_path.open("wb") as file:
                    torch.save({wrapper_key: state} if wrapper_key else state, file)
        except (safetensors.SafetensorError, RuntimeError) as error:  # Their I/O errors.
            raise OSError(f"Cannot write {path}: {error.__context__ or error}") from error


def _read_safetensors(path: Path) -> Tensors:
    try:
        if is_remote(path):
            return safetensors.numpy.load(path.read_bytes())
        return safetensors.numpy.load_file(path)
    except safetensors.SafetensorError as error:
        raise InputError(
            f"{path} is not a valid safetensors file: {error}. Copy or download it again."
        ) from error


def _read_torch_file(path: Path) -> Tensors:
    torch = _import_torch(path)
    try:
        source = io.BytesIO(path.read_bytes()) if is_remote(path) else path
        with torch.serialization.safe_globals(_DATA_TYPES):
            content = torch.load(source, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, OSError) as error:
        raise InputError(
            f"{path} is damaged, or holds Python objects that are not loaded because they could "
            "run code. Save it with torch.save(model.state_dict(), path)."
        ) from error
    if isinstance(content, Mapping):
        content = next((content[key] for key in _WRAPPER_KEYS if key in content), content)
    if not isinstance(content, Mapping) or not all(map(torch.is_tensor, content.values())):
        raise InputError(
            f"{path} holds no state dict at its top level or under {', '.join(_WRAPPER_KEYS)}. "
            "Save it with torch.save(model.state_dict(), path)."
        )
    return {name: tensor.detach().float().numpy() for name, tensor in content.items()}


def _import_torch(path: Path) -> ModuleType:
    try:
        import torch
    except ImportError as error:
        raise InputError(
            f"{path} is in PyTorch's format, and PyTorch is not installed. Install the `torch` "
            "extra, or use a .safetensors file."
        ) from error
    return torch
