"""Conversion between NNX variables and tensors with PyTorch's names and layouts.

Model directories, backbone files, checkpoints and parity cases all use the PyTorch form.
"""

import re
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx

from mmc_jax.errors import InputError
from mmc_jax.layers.normalization import EPSILON
from mmc_jax.weights.tensor_names import FEWSHOT_NAMES, Renames, apply_renames, find_folded_norm

type Tensors = dict[str, np.ndarray]
type Shapes = dict[str, tuple[int, ...]]

BATCH_NORM_TENSORS = ("weight", "bias", "running_mean", "running_var")
TRANSFER_GROUP_SIZE = 32  # Transposing all tensors at once would hold a third copy of the model.


class _Entry(NamedTuple):
    name: str  # In PyTorch.
    variable: Any
    axes: tuple[int, ...]  # Transposes the variable to PyTorch's layout.
    batch_norm: str | None  # The name of the batch normalisation that is folded into it.


def _list_entries(node: Any, renames: Renames) -> Iterator[_Entry]:
    """`node` is a module or an `nnx.State`."""
    state = node if isinstance(node, nnx.State) else nnx.state(node, nnx.Param)
    for path, variable in nnx.to_flat_state(state):
        name = re.sub(r"\.(kernel|scale)$", ".weight", ".".join(map(str, path)))
        name = apply_renames(name, renames)
        rank = len(variable.shape)
        axes = (rank - 1, rank - 2, *range(rank - 2)) if path[-1] == "kernel" else range(rank)
        yield _Entry(name, variable, tuple(axes), find_folded_norm(name.rpartition(".")[0]))


def get_tensor_shapes(module: nnx.Module, renames: Renames = FEWSHOT_NAMES) -> Shapes:
    """Returns the name and shape of every tensor that `load_tensors` requires."""
    shapes: Shapes = {}
    for name, variable, axes, batch_norm in _list_entries(module, renames):
        if batch_norm and name.endswith(".bias"):
            shapes |= {f"{batch_norm}.{suffix}": variable.shape for suffix in BATCH_NORM_TENSORS}
        else:
            shapes[name] = tuple(variable.shape[axis] for axis in axes)
    return shapes


def check_tensors(tensors: Mapping[str, np.ndarray], shapes: Shapes, source: object) -> None:
    """Lists every missing, unused, misshapen or non-finite tensor in one error."""
    problems = [f"missing: {name}" for name in shapes if name not in tensors]
    for name, tensor in tensors.items():
        if name not in shapes:
            problems.append(f"unused: {name}")
        elif tensor.shape != shapes[name]:
            problems.append(f"misshapen: {name} is {tensor.shape}, expected {shapes[name]}")
        elif not np.isfinite(tensor).all():
            problems.append(f"not finite: {name}")
    if problems:
        raise InputError(
            "\n  ".join([f"The tensors of {source} do not fit the model:", *problems])
            + f"\n{len(problems)} tensors differ. Use the variant and backbone that {source} was "
            "trained with."
        )


def load_tensors[M: nnx.Module](
    module: M, tensors: Tensors, source: object, renames: Renames = FEWSHOT_NAMES
) -> M:
    """Returns a copy of `module`, which may be abstract, with the values of `tensors`."""
    check_tensors(tensors, get_tensor_shapes(module, renames), source)
    structure, state = nnx.split(nnx.clone(module))
    entries = list(_list_entries(state, renames))

    def convert_tensor(entry: _Entry) -> np.ndarray:
        name, _, axes, batch_norm = entry
        value = _fold_batch_norm(tensors, name, batch_norm) if batch_norm else tensors[name]
        return np.ascontiguousarray(value.transpose(np.argsort(axes)), np.float32)

    with ThreadPoolExecutor(4) as executor:  # NumPy transposes without the GIL.
        for group in batched(entries, TRANSFER_GROUP_SIZE):
            values = jax.device_put(list(executor.map(convert_tensor, group)))
            for entry, value in zip(group, jax.block_until_ready(values), strict=True):
                entry.variable.set_value(value)
    return nnx.merge(structure, state)


def export_tensors(state: nnx.State, renames: Renames = FEWSHOT_NAMES) -> Tensors:
    """Returns trainable variables, or their gradients, in PyTorch form."""
    return {
        name: np.ascontiguousarray(np.asarray(variable.get_value()).transpose(axes))
        for name, variable, axes, _ in _list_entries(state, renames)
    }


def _fold_batch_norm(tensors: Tensors, name: str, batch_norm: str) -> np.ndarray:
    weight, bias, mean, variance = (tensors[f"{batch_norm}.{s}"] for s in BATCH_NORM_TENSORS)
    scale = weight / np.sqrt(variance + EPSILON)
    if name.endswith(".bias"):
        return bias - mean * scale
    return tensors[name] * scale.reshape(-1, *[1] * (tensors[name].ndim - 1))
