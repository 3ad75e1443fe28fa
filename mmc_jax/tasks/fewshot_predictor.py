"""Streaming few-shot prediction, shared by `segment`, `eval` and `compare`."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import batched
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mmc_jax.layers.compilation import compile_bound
from mmc_jax.layers.resize import Size
from mmc_jax.models.factory import AnyFewShotModel
from mmc_jax.models.fewshot import FewShotModel
from mmc_jax.models.hypercorrelation import (
    Pyramid,
    transpose_for_support,
)
from mmc_jax.tasks.comparators import EncodedSupport, MatchingComparator, WindowedComparator
from mmc_jax.tasks.preprocessing import Preprocessing

type Logits = Float[Array, "2 h w"]


class FewShotPredictor:
    """Compiles one program per stage, whatever the number of frames, supports and objects."""

    def __init__(self, model: AnyFewShotModel, preprocessing: Preprocessing) -> None:
        model.check_image_size(preprocessing.image_size)
        self.preprocessing = preprocessing
        architecture = model.architecture
        self.clip_length = architecture.clip_length if architecture.has_clip_decoder else 1
        self.comparator = (
            WindowedComparator(model)
            if isinstance(model, FewShotModel)
            else MatchingComparator(model)
        )
        self._encode = compile_bound(partial(_encode, preprocessing), model)
        self._resize_mask = jax.jit(lambda x, mask: model.create_support(x, mask[None]).masks)
        self._decode = compile_bound(_decode, model)
        self.get_output_matrices = lru_cache(maxsize=8)(self._create_output_matrices)

    def encode_canvas(self, canvas: np.ndarray) -> Pyramid:
        """Returns the features of one canvas, with a batch axis of size 1."""
        return self._encode(canvas)

    def encode_support(
        self, canvas: np.ndarray, canvas_masks: Iterable[np.ndarray]
    ) -> list[EncodedSupport]:
        """Returns one support per mask. They share the image's features."""
        features, supports = _transpose_for_support(self.encode_canvas(canvas)), []
        for canvas_mask in canvas_masks:
            masks = self._resize_mask(features, canvas_mask)
            supports.append(EncodedSupport(features, masks, self.comparator.find_windows(masks)))
        return supports

    def predict_logits[T](
        self,
        frames: Iterable[tuple[np.ndarray, T]],
        support_sets: Sequence[Sequence[EncodedSupport]],
    ) -> Iterator[tuple[list[list[Logits]], T]]:
        """Yields each frame's logits, indexed by support set and shot.

        `frames` yields a canvas and a caller's value, which is passed through. At most
        `clip_length` frames are read ahead. A frame's features serve every support.
        """

        def compare_frame(frame: tuple[np.ndarray, T]) -> tuple[list[list[Any]], T]:
            features = self.encode_canvas(frame[0])
            levels = [
                [self.comparator.compare(features, s) for s in supports]
                for supports in support_sets
            ]
            return levels, frame[1]

        for clip in batched(map(compare_frame, frames), self.clip_length):
            # A short clip repeats its last frame, and those outputs are discarded.
            padded = [levels for levels, _ in clip + clip[-1:] * (self.clip_length - len(clip))]
            logits = [
                [self._decode(shot_frames) for shot_frames in zip(*set_frames, strict=True)]
                for set_frames in zip(*padded, strict=True)
            ]
            for index, (_, value) in enumerate(clip):
                yield [[shot[index] for shot in shots] for shots in logits], value

    def _create_output_matrices(self, logit_size: Size, frame_size: Size) -> tuple[Array, Array]:
        return jax.device_put(self.preprocessing.create_output_matrices(logit_size, frame_size))


_transpose_for_support = jax.jit(transpose_for_support)


def _encode(preprocessing: Preprocessing, model: AnyFewShotModel, canvas: Array) -> Pyramid:
    return model.encode(preprocessing.normalize(canvas[None]))


def _decode(model: AnyFewShotModel, frames: Sequence[list[Array]]) -> list[Logits]:
    levels = [jnp.concatenate(level, axis=1) for level in zip(*frames, strict=True)]
    return list(model.decode(levels)[0])
