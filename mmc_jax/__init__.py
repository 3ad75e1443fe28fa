"""Video segmentation from example masks or a sentence, in JAX and Flax."""

import importlib
from typing import TYPE_CHECKING, Any

from mmc_jax.errors import IncompleteResult, InputError

if TYPE_CHECKING:
    from mmc_jax.inference.segmenter import Segmenter
    from mmc_jax.media.prompts import Prompt
    from mmc_jax.media.video import Video

__version__ = "0.1.0"
__all__ = ["IncompleteResult", "InputError", "Prompt", "Segmenter", "Video"]
# These import JAX, NumPy or PyAV, which `mmc --help` must not wait for.
_LAZY_MODULES = {
    "Segmenter": "inference.segmenter",
    "Prompt": "media.prompts",
    "Video": "media.video",
}


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES:
        return getattr(importlib.import_module(f"mmc_jax.{_LAZY_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
