"""Few-shot video segmentation in JAX and Flax."""

from typing import TYPE_CHECKING, Any

from mmc_jax.errors import InputError

if TYPE_CHECKING:
    from mmc_jax.inference.segmenter import Segmenter

__all__ = ["InputError", "Segmenter"]


def __getattr__(name: str) -> Any:
    # Segmenter imports JAX, which `mmc --help` must not wait for.
    if name == "Segmenter":
        from mmc_jax.inference.segmenter import Segmenter

        return Segmenter
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
