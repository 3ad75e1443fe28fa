"""Conversion between NNX variables and tensors with PyTorch's names and layouts.

Model directories, backbone files, checkpoints and parity cases all use the PyTorch form.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx

from mmc_jax.errors import InputError
from mmc_jax.layers.normalization import EPSILON

type Tensors = dict[str, np.ndarray]
type Shapes = dict[str, tuple[int, ...]]

BATCH_NORM_TENSORS = ("weight", "bias", "running_mean", "running_var")
_VGG_STAGE_STARTS = (0, 5, 10, 17, 24)
_ENCODERS = ("encoder_layer4", "encoder_layer3", "encoder_layer2")
_MIXERS = ("encoder_layer4to3", "encoder_layer3to2")
_HEAD_CONVS = ("decoder1.0", "decoder1.2", "decoder2.0", "decoder2.2")

# Applied in order to a variable's dotted path.
_RENAMES: tuple[tuple[str, str | Callable[[re.Match[str]], str]], ...] = (
    (r"\.(kernel|scale)$", ".weight"),
    (r"\bquery_conv\b", "conv1"),
    (r"\bsupport_conv\b", "conv2"),
    (
        r"^backbone\.stages\.(\d)\.(\d)\.(?=weight|bias)",
        lambda m: f"backbone.features.{_VGG_STAGE_STARTS[int(m[1])] + 2 * int(m[2])}.",
    ),
    (r"^backbone\.stages\.(\d)", lambda m: f"backbone.layer{int(m[1]) + 1}"),
    (r"\.downsample\.", ".downsample.0."),
    (r"^squeeze\.encoders\.(\d)", lambda m: f"hpn_learner.{_ENCODERS[int(m[1])]}"),
    (r"^squeeze\.mixers\.(\d)", lambda m: f"hpn_learner.{_MIXERS[int(m[1])]}"),
    (r"\.convs\.(\d)", lambda m: f".{3 * int(m[1])}"),
    (r"\.norms\.(\d)", lambda m: f".{3 * int(m[1]) + 1}"),
    (r"^head\.conv(\d)", lambda m: f"hpn_learner.{_HEAD_CONVS[int(m[1]) - 1]}"),
    (r"^decoder\.", "mmc_decoder."),
)


class _Entry(NamedTuple):
    name: str  # In PyTorch.
    variable: Any
    axes: tuple[int, ...]  # Transposes the variable to PyTorch's layout.
    batch_norm: str | None  # The name of the batch normalisation that is folded into it.


def _list_entries(node: Any) -> Iterator[_Entry]:
    """`node` is a module or an `nnx.State`."""
    state = node if isinstance(node, nnx.State) else nnx.state(node, nnx.Param)
    for path, variable in nnx.to_flat_state(state):
        name = ".".join(map(str, path))
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        rank = len(variable.shape)
        axes = (rank - 1, rank - 2, *range(rank - 2)) if path[-1] == "kernel" else range(rank)
        batch_norm = None
        if match := re.fullmatch(r"(backbone\.(?:.*\.)?)(?:conv(\d)|downsample\.0)\.\w+", name):
            batch_norm = match[1] + (f"bn{match[2]}" if match[2] else "downsample.1")
        yield _Entry(name, variable, tuple(axes), batch_norm)


def get_tensor_shapes(module: nnx.Module) -> Shapes:
    """Returns the name and shape of every tensor that `load_tensors` requires."""
    shapes: Shapes = {}
    for name, variable, axes, batch_norm in _list_entries(module):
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


def load_tensors[M: nnx.Module](module: M, tensors: Tensors, source: object) -> M:
    """Returns a copy of `module`, which may be abstract, with the values of `tensors`."""
    check_tensors(tensors, get_tensor_shapes(module), source)
    structure, state = nnx.split(nnx.clone(module))
    for name, variable, axes, batch_norm in _list_entries(state):
        value = _fold_batch_norm(tensors, name, batch_norm) if batch_norm else tensors[name]
        value = np.ascontiguousarray(value.transpose(np.argsort(axes)), np.float32)
        variable.set_value(jax.device_put(value))
    return nnx.merge(structure, state)


def export_tensors(state: nnx.State) -> Tensors:
    """Returns trainable variables, or their gradients, in PyTorch form."""
    return {
        name: np.ascontiguousarray(np.asarray(variable.get_value()).transpose(axes))
        for name, variable, axes, _ in _list_entries(state)
    }


def _fold_batch_norm(tensors: Tensors, name: str, batch_norm: str) -> np.ndarray:
    weight, bias, mean, variance = (tensors[f"{batch_norm}.{s}"] for s in BATCH_NORM_TENSORS)
    scale = weight / np.sqrt(variance + EPSILON)
    if name.endswith(".bias"):
        return bias - mean * scale
    return tensors[name] * scale[:, None, None, None]
