"""Combining the logits of several objects into one array of ids."""

import numpy as np
from jaxtyping import ArrayLike

from mmc_jax.layers.resize import Size


class LabelMap:
    """A pixel goes to the first object with the largest logit, if that exceeds `threshold`."""

    def __init__(self, size: Size, threshold: float = 0.0) -> None:
        self.ids = np.zeros(size, np.uint8)
        self._best_logits = np.full(size, threshold, np.float32)

    def add_object(self, object_id: int, logits: ArrayLike, pixels: tuple[slice, ...] = ()) -> None:
        """`logits` covers `pixels`, which defaults to the whole frame."""
        best_logits = self._best_logits[pixels]
        np.copyto(self.ids[pixels], object_id, where=np.asarray(logits) > best_logits)
        np.maximum(best_logits, logits, out=best_logits)
