"""The weights that a training run starts from."""

from functools import partial

import jax
from flax import nnx

from mmc_jax.models.architecture import Architecture
from mmc_jax.models.factory import TRAINABLE, create_model
from mmc_jax.weights.torch_layout import Tensors, export_tensors


def create_initial_tensors(architecture: Architecture, seed: int) -> Tensors:
    """Returns randomly initialised trainable variables. The backbone's are never computed."""

    # The program runs once, and optimising its many random generators takes longer than that.
    @partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
    def initialize(key: jax.Array) -> nnx.State:
        return nnx.state(create_model(architecture, nnx.Rngs(key)), TRAINABLE)

    return export_tensors(initialize(jax.random.key(seed)))
