"""Combining the logits of several objects into one array of ids."""

from collections.abc import Container

import numpy as np
from jaxtyping import ArrayLike
from scipy.special import expit

from mmc_jax.inference.results import FrameObject, FrameResult
from mmc_jax.layers.resize import Size

MAX_CONFIDENCE_SAMPLES = 10_000


class LabelMap:
    """A pixel goes to the first object with the largest logit, if that exceeds `threshold`."""

    def __init__(self, size: Size, threshold: float = 0.0) -> None:
        self.ids = np.zeros(size, np.uint8)
        self._best_logits = np.full(size, threshold, np.float32)
        self._object_ids: list[int] = []

    def add_object(self, object_id: int, logits: ArrayLike, pixels: tuple[slice, ...] = ()) -> None:
        """`logits` covers `pixels`, which defaults to the whole frame."""
        best_logits = self._best_logits[pixels]
        np.copyto(self.ids[pixels], object_id, where=np.asarray(logits) > best_logits)
        np.maximum(best_logits, logits, out=best_logits)
        self._object_ids.append(object_id)

    def create_result(self, followed_ids: Container[int] = ()) -> FrameResult:
        """An object's confidence is the mean foreground probability of its pixels."""
        objects = {}
        for object_id in self._object_ids:
            if len(logits := self._best_logits[self.ids == object_id]):
                confidence = expit(logits[:: 1 + len(logits) // MAX_CONFIDENCE_SAMPLES]).mean()
                objects[object_id] = FrameObject(
                    object_id, float(confidence), object_id in followed_ids
                )
        return FrameResult(self.ids, objects)
