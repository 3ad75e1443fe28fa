"""Reusing frozen features between the episodes that show the same image."""

import hashlib
from collections.abc import Callable

import jax
import numpy as np

from mmc_jax.models.hypercorrelation import Pyramid
from mmc_jax.tasks.task import Batch, BatchReader


class FeatureCache:
    """Keeps features in host memory up to `max_bytes`, and computes the rest on every use.

    Images are encoded one at a time, so the cache's content never changes a run's result.
    """

    def __init__(self, encode_canvas: Callable[[np.ndarray], Pyramid], max_bytes: int) -> None:
        self._encode_canvas = encode_canvas
        self._free_bytes = max_bytes
        self._features: dict[bytes, Pyramid] = {}

    def wrap(self, read_batches: BatchReader) -> BatchReader:
        """Returns a reader that adds `query_features` and `support_features` to each batch."""
        return lambda steps: map(self._add_features, read_batches(steps))

    def _add_features(self, batch: Batch) -> Batch:
        return dict(batch) | {
            f"{role}_features": self._encode_images(batch[f"{role}_images"])
            for role in ("query", "support")
        }

    def _encode_images(self, images: np.ndarray) -> Pyramid:
        pyramids = [self._encode_image(image) for episode in images for image in episode]
        return jax.tree.map(
            lambda *x: np.concatenate(x).reshape(*images.shape[:2], *x[0].shape[1:]), *pyramids
        )

    def _encode_image(self, image: np.ndarray) -> Pyramid:
        key = hashlib.sha256(np.ascontiguousarray(image)).digest()
        if key in self._features:
            return self._features[key]
        features = jax.device_get(self._encode_canvas(image))
        byte_count = sum(x.nbytes for x in jax.tree.leaves(features))
        if byte_count <= self._free_bytes:
            self._features[key] = features
            self._free_bytes -= byte_count
        return features
