"""Streaming few-shot prediction, shared by `segment`, `eval` and `compare`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import batched
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from mmc_jax.layers.conv4d import CenterPivotConv4d, Correlation
from mmc_jax.layers.resize import Size
from mmc_jax.layers.support_window import SupportWindow, find_window
from mmc_jax.models.fewshot import FewShotModel
from mmc_jax.models.hypercorrelation import (
    Level,
    Pyramid,
    create_support,
    transpose_for_support,
)
from mmc_jax.models.squeeze import convolve_correlation
from mmc_jax.tasks.preprocessing import Preprocessing

type Logits = Float[Array, "2 h w"]


class EncodedSupport(NamedTuple):
    """One object of one support image. Each field has one item per level."""

    features: Pyramid
    masks: list[Array]
    windows: list[SupportWindow]


class FewShotPredictor:
    """Compiles one program per stage, whatever the number of frames, supports and objects.

    Only each level's first convolution, a small program, is compiled per window shape.
    """

    def __init__(self, model: FewShotModel, preprocessing: Preprocessing) -> None:
        model.check_image_size(preprocessing.image_size)
        self.preprocessing = preprocessing
        # HSNet treats frames independently, so it need not wait for a full clip.
        self.clip_length = 1 if model.decoder is None else model.architecture.clip_length
        self._encode = _compile_stage(partial(_encode, preprocessing), model)
        self._first_convs = model.squeeze.get_first_convs()
        self._convolve_levels = [
            _compile_stage(_convolve_correlation, c) for c in self._first_convs
        ]
        self._finish_comparison = _compile_stage(FewShotModel.finish_comparison, model)
        self._decode = _compile_stage(_decode, model)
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
            masks = _resize_mask(features, canvas_mask)
            windows = [
                find_window(np.asarray(mask)[0], conv.kernel_size, conv.support_stride)
                for mask, conv in zip(masks, self._first_convs, strict=True)
            ]
            supports.append(EncodedSupport(features, masks, jax.device_put(windows)))
        return supports

    def convolve_correlations(
        self, features: Pyramid, support: EncodedSupport
    ) -> list[Correlation]:
        """Returns each level's first convolution of one frame's correlation with `support`."""
        levels = zip(self._convolve_levels, features, *support, strict=True)
        return [convolve(*arguments) for convolve, *arguments in levels]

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
                [self._finish_comparison(self.convolve_correlations(features, s)) for s in supports]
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


def _compile_stage(function: Callable[..., Any], module: nnx.Module) -> Callable[..., Any]:
    """Binds `function` to `module`. Flattening it on every call would cost milliseconds."""
    weights, structure = jax.tree.flatten(module)
    compiled = jax.jit(lambda leaves, *args: function(jax.tree.unflatten(structure, leaves), *args))
    return partial(compiled, weights)


_transpose_for_support = jax.jit(transpose_for_support)


@jax.jit
def _resize_mask(features: Pyramid, canvas_mask: Array) -> list[Array]:
    return create_support(features, canvas_mask[None]).masks


def _encode(preprocessing: Preprocessing, model: FewShotModel, canvas: Array) -> Pyramid:
    return model.encode(preprocessing.normalize(canvas[None]))


def _convolve_correlation(conv: CenterPivotConv4d, query: Level, *support: Any) -> Correlation:
    return convolve_correlation(conv, jax.tree.map(lambda x: x[None], query), *support)


def _decode(model: FewShotModel, frames: Sequence[list[Array]]) -> list[Logits]:
    levels = [jnp.concatenate(level, axis=1) for level in zip(*frames, strict=True)]
    return list(model.decode(levels)[0])
