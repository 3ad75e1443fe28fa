"""Choosing the few-shot network that an architecture describes."""

from flax import nnx

from mmc_jax.models.architecture import Architecture
from mmc_jax.models.fewshot import FewShotModel
from mmc_jax.models.matching import MatchingModel

type AnyFewShotModel = FewShotModel | MatchingModel

TRAINABLE = nnx.All(
    nnx.Param, nnx.Not(nnx.PathContains("backbone")), nnx.Not(nnx.PathContains("dynamic_backbone"))
)


def create_model(architecture: Architecture, rngs: nnx.Rngs) -> AnyFewShotModel:
    model_class = MatchingModel if architecture.variant == "matching" else FewShotModel
    return model_class(architecture, rngs=rngs)
