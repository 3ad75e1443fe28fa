"""Running a referring network on one sub-video, for `segment`, `eval` and `compare`."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import batched
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mmc_jax.layers.compilation import compile_bound
from mmc_jax.layers.computation import is_cpu
from mmc_jax.models.referring.blocks import Text
from mmc_jax.models.referring.cross_modal_fpn import Clip
from mmc_jax.models.referring.extent import Extent
from mmc_jax.models.referring.network import Pixels, ReferringNetwork
from mmc_jax.models.referring.roberta import PADDING_ID
from mmc_jax.models.referring.transformer import Objects

TOKEN_BUCKET_LENGTH = 16  # Padding is exact, and bounds the compiled shapes.
ACCELERATOR_CHUNK_LENGTH = 5  # Frames per program. A CPU is fastest with one.


class EncodedClip(NamedTuple):
    """Everything that does not depend on the sentence. Each list has one item per chunk."""

    levels: list[list[Clip]]
    fine: list[list[Clip]]
    extent: Extent


class FoundObjects(NamedTuple):
    objects: list[Objects]
    pixels: list[Pixels]
    head_inputs: list[Float[Array, "t q c"]]
    class_logits: Float[Array, "t q class"]


class ReferringPredictor:
    """The large programs take a chunk of frames, so a new clip length compiles only small ones."""

    def __init__(
        self, model: ReferringNetwork, normalize: Callable[[Any], Array], dtype: str = "float32"
    ) -> None:
        self._chunk_length = 1 if is_cpu() else ACCELERATOR_CHUNK_LENGTH
        self._spans_clip = model.backbone.mixes_frames
        bind, network = partial(compile_bound, module=model, dtype=dtype), ReferringNetwork
        self._encode_text = bind(network.encode_text)
        self._encode_frames = bind(lambda m, x: m.encode_frames(normalize(x)))
        self._mix_frames = bind(network.mix_frames)
        self._add_mixtures = bind(network.add_mixtures)
        self._create_first_query = bind(lambda m, *x: m.create_first_query(*x))
        self._find_objects = bind(network.find_objects)
        self._classify = bind(network.classify)
        self._predict_masks = bind(_predict_masks)

    def encode_text(self, token_ids: Sequence[int]) -> Text:
        padding = 0, -len(token_ids) % TOKEN_BUCKET_LENGTH
        return self._encode_text(
            np.pad(np.array(token_ids, np.int32), padding, constant_values=PADDING_ID)
        )

    def encode_clip(self, frames: Sequence[np.ndarray]) -> EncodedClip:
        size = frames[0].shape[:2]
        extent = Extent(*jax.device_put([np.ones(length, bool) for length in size]))
        groups = batched(frames, len(frames) if self._spans_clip else self._chunk_length)
        levels, pixels = zip(
            *(x for group in groups for x in self._split(self._encode_frames(np.stack(group)))),
            strict=True,
        )
        mixed = self._mix(pixels, extent)
        fine = [self._add_mixtures(x.maps, y) for x, y in zip(pixels, mixed, strict=True)]
        return EncodedClip(list(levels), fine, extent)

    def find_objects(self, clip: EncodedClip, text: Text) -> FoundObjects:
        first_query = self._create_first_query(_join(clip.levels), text, clip.extent)
        outputs = [self._find_objects(x, text, first_query, clip.extent) for x in clip.levels]
        objects = [x for x, _ in outputs]
        head_inputs, class_logits = self._classify(_join(objects), text)
        return FoundObjects(
            objects, [x for _, x in outputs], self._split(head_inputs), class_logits
        )

    def classify_together(self, objects: list[Objects], text: Text) -> Float[Array, "t q class"]:
        """Returns the class logits for the objects of several sub-videos."""
        return self._classify(_join(objects), text)[1]

    def predict_masks(
        self, clip: EncodedClip, text: Text, found: FoundObjects, queries: Iterable[int]
    ) -> list[Float[Array, "t query h w"]]:
        """Returns the logits of `queries` at stride 4, by chunk."""
        indices, mixed = np.array(list(queries), np.int32), self._mix(found.pixels, clip.extent)
        chunks = zip(clip.fine, found.pixels, mixed, found.objects, found.head_inputs, strict=True)
        return [self._predict_masks(*x, indices, text, clip.extent) for x in chunks]

    def _mix(self, pixels: Sequence[Pixels], extent: Extent) -> list[list[Any]]:
        reduced = [x.reduced for x in pixels]
        return (
            self._split(self._mix_frames(_join(reduced), extent))
            if jax.tree.leaves(reduced)
            else reduced
        )

    def _split[T](self, tree: T) -> list[T]:
        """This and `_join` run outside the programs, whose size then does not follow the clip."""
        count, length = len(jax.tree.leaves(tree)[0]), self._chunk_length
        if count <= length:
            return [tree]
        return [
            _slice(tree, start, min(length, count - start)) for start in range(0, count, length)
        ]


@partial(jax.jit, static_argnames="length")
def _slice[T](tree: T, start: int, length: int) -> T:
    return jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, start, length), tree)


def choose_query(class_logits: Float[Array, "t q class"]) -> tuple[int, float]:
    """Returns the most probable query and its probability."""
    scores = (
        (0.5 + 0.5 * np.tanh(np.asarray(class_logits, np.float64) / 2)).mean(axis=0).max(axis=1)
    )
    return int(scores.argmax()), float(scores.max())


def _join[T](chunks: list[T]) -> T:
    return jax.tree.map(lambda *x: jnp.concatenate(x), *chunks)


def _predict_masks(
    model: ReferringNetwork,
    fine: list[Clip],
    pixels: Pixels,
    mixed: list[Any],
    objects: Objects,
    head_inputs: Array,
    queries: Array,
    text: Text,
    extent: Extent,
) -> Array:
    maps, centers = fine + model.add_mixtures(pixels.maps, mixed), objects.boxes[:, 0, :, :2]
    return model.predict_masks(maps, head_inputs[:, queries], centers[:, queries], text, extent)
