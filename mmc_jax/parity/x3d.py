"""The runner for X3D cases."""

import jax
import numpy as np

from mmc_jax.errors import check_choice
from mmc_jax.layers.initializers import create_abstract_module
from mmc_jax.models.x3d import DYNAMIC_BACKBONES, X3d
from mmc_jax.parity.cases import Arrays, Case
from mmc_jax.parity.operations import move_channels_first, move_channels_last
from mmc_jax.weights.dynamic_weights import remove_x3d_head
from mmc_jax.weights.tensor_names import X3D_NAMES
from mmc_jax.weights.torch_layout import load_tensors


def run_x3d(case: Case) -> Arrays:
    check_choice(f"The model of {case.path}", name := case.settings["model"], DYNAMIC_BACKBONES)
    model = create_abstract_module(lambda rngs: DYNAMIC_BACKBONES[name](rngs=rngs))
    model = load_tensors(model, remove_x3d_head(case.generate_weights()), case.path, X3D_NAMES)
    stages = jax.jit(X3d.__call__)(model, move_channels_last(case.inputs["clip"]))
    return {f"block_{i}": np.maximum(move_channels_first(x[-1]), 0) for i, x in enumerate(stages)}
