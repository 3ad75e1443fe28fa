"""Loading a model directory of either task."""

import os
from typing import TYPE_CHECKING

from mmc_jax.weights.model_config import REFERRING_TASK, read_config_content
from mmc_jax.weights.model_directory import StoredModel, find_model_directory, load_model

if TYPE_CHECKING:
    from mmc_jax.weights.referring_model import StoredReferringModel

type AnyStoredModel = StoredModel | StoredReferringModel


def load_any_model(name: str | os.PathLike[str]) -> AnyStoredModel:
    directory = find_model_directory(name)
    if read_config_content(directory)["task"] != REFERRING_TASK:
        return load_model(directory)
    from mmc_jax.weights.referring_model import load_referring_model  # Imports its networks.

    return load_referring_model(directory)
