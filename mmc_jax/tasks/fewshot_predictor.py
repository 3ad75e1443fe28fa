"""Streaming few-shot prediction, shared by `segment`, `eval` and `compare`."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import batched, chain, islice

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mmc_jax.layers.compilation import compile_bound
from mmc_jax.layers.computation import is_cpu
from mmc_jax.layers.resize import Size, create_resize_matrix
from mmc_jax.models.factory import AnyFewShotModel
from mmc_jax.models.fewshot import merge_streams
from mmc_jax.models.hypercorrelation import Pyramid, Support
from mmc_jax.models.mmc_decoder import ClipMap
from mmc_jax.tasks.preprocessing import Preprocessing

type Canvas = np.ndarray | Sequence[np.ndarray]  # With a dynamic stream, a window of canvases.
type Logits = Float[Array, "2 h w"]

# An accelerator compares this many supports in one program. A CPU is faster with one, whose
# activations fit in its cache.
ACCELERATOR_SUPPORT_BATCH_SIZE = 5


class FewShotPredictor:
    """Compiles a fixed set of programs, whatever the frames, masks and objects."""

    def __init__(
        self, model: AnyFewShotModel, preprocessing: Preprocessing, dtype: str = "float32"
    ) -> None:
        model.check_image_size(preprocessing.image_size)
        self.preprocessing = preprocessing
        architecture = model.architecture
        self.clip_length = architecture.clip_length if architecture.has_clip_decoder else 1
        self._support_batch_size = 1 if is_cpu() else ACCELERATOR_SUPPORT_BATCH_SIZE
        self._has_dynamic_stream = architecture.input_length > 1
        self._encode_static, self._encode_dynamic = (
            compile_bound(partial(_encode, preprocessing, method), model, dtype)
            for method in (
                "encode_static" if self._has_dynamic_stream else "encode",
                "encode_dynamic",
            )
        )
        self._resize_mask = jax.jit(lambda x, mask: model.create_support(x, mask[None]).masks)
        self._compare = compile_bound(_compare, model, dtype)
        self._decode = compile_bound(_decode, model, dtype)
        self.get_output_matrices = lru_cache(maxsize=8)(self._create_output_matrices)

    def encode_canvas(self, canvas: Canvas) -> Pyramid:
        """Returns the features of one input, with a batch axis of size 1."""
        return next(self._encode_frames([(canvas, None)], window_stride=1))[0]

    def _encode_frames[T](
        self, frames: Iterable[tuple[Canvas, T]], window_stride: int
    ) -> Iterator[tuple[Pyramid, T]]:
        for index, (canvas, value) in enumerate(frames):
            if not self._has_dynamic_stream:
                yield self._encode_static(canvas), value
                continue
            if index % window_stride == 0:
                dynamic = self._encode_dynamic(np.asarray(canvas))
            yield merge_streams(dynamic, self._encode_static(canvas[0])), value

    def encode_support(self, canvas: Canvas, canvas_masks: Iterable[np.ndarray]) -> list[Support]:
        """Returns one support per mask. They share the image's features."""
        features = self.encode_canvas(canvas)
        return [Support(features, self._resize_mask(features, mask)) for mask in canvas_masks]

    def predict_logits[T](
        self,
        frames: Iterable[tuple[Canvas, T]],
        support_sets: Sequence[Sequence[Support]],
        window_stride: int = 1,
    ) -> Iterator[tuple[list[list[Logits]], T]]:
        """Yields each frame's logits, indexed by support set and shot.

        `frames` yields a canvas and a caller's value, which is passed through. At most
        `clip_length` frames are read ahead. A frame's features serve every support, and its
        dynamic features also the next `window_stride - 1` frames.
        """
        batches = list(batched(chain(*support_sets), self._support_batch_size))

        compared = (
            ([self._compare(features, supports) for supports in batches], value)
            for features, value in self._encode_frames(frames, window_stride)
        )
        for clip in batched(compared, self.clip_length):
            # A short clip repeats its last frame, and those outputs are discarded.
            padded = [levels for levels, _ in clip + clip[-1:] * (self.clip_length - len(clip))]
            logits = [shot for batch in zip(*padded, strict=True) for shot in self._decode(batch)]
            for index, (_, value) in enumerate(clip):
                shots = (shot[index] for shot in logits)
                yield [list(islice(shots, len(supports))) for supports in support_sets], value

    def _create_output_matrices(
        self, logit_size: Size, frame_size: Size, output_size: Size | None = None
    ) -> list[Array]:
        """Resizes logits to the frame, and then to `output_size` if that is given."""
        matrices = list(self.preprocessing.create_output_matrices(logit_size, frame_size))
        for axis, length in enumerate(output_size or ()):
            resize = create_resize_matrix(frame_size[axis], length, "half_pixel")
            matrices[axis] = resize @ matrices[axis]
        return jax.device_put(matrices)


def _encode(
    preprocessing: Preprocessing, method: str, model: AnyFewShotModel, canvas: Array
) -> Pyramid:
    return getattr(model, method)(preprocessing.normalize(canvas[None]))


def _compare(model: AnyFewShotModel, query: Pyramid, supports: Sequence[Support]) -> list[ClipMap]:
    query = jax.tree.map(lambda x: jnp.broadcast_to(x, (len(supports), *x.shape)), query)
    return model.compare(query, jax.tree.map(lambda *x: jnp.concatenate(x), *supports))


def _decode(model: AnyFewShotModel, frames: Sequence[list[ClipMap]]) -> list[list[Logits]]:
    levels = [jnp.concatenate(level, axis=1) for level in zip(*frames, strict=True)]
    return [list(shot) for shot in model.decode(levels)]
