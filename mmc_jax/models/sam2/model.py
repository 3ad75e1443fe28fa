"""SAM 2.1's per-frame operations. Features have batch size 1, and axis `b` is objects."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, ArrayLike, Bool, Float

from mmc_jax.layers.compilation import call_traced_once
from mmc_jax.layers.linear import PRECISION, create_conv, create_embedding
from mmc_jax.layers.resize import create_resize_matrix, resize_planes
from mmc_jax.layers.transformer import Mlp
from mmc_jax.models.sam2.hiera import HIERA_SIZES
from mmc_jax.models.sam2.image_encoder import CHANNELS, ImageEncoder, ImageFeatures
from mmc_jax.models.sam2.mask_decoder import Candidates, MaskDecoder
from mmc_jax.models.sam2.memory import Memory, MemoryEntry
from mmc_jax.models.sam2.memory_attention import MemoryAttention
from mmc_jax.models.sam2.memory_encoder import MemoryEncoder, convert_to_logits
from mmc_jax.models.sam2.prompt_encoder import (
    PointLabel,
    Points,
    PromptEncoder,
    create_empty_points,
)

LOGIT_STRIDE = 4
ABSENT_LOGIT = -1024.0
# A mask is stable if moving its threshold by this much either way keeps this share of its area.
STABILITY_MARGIN = 0.05
MIN_STABILITY = 0.98


class Prediction(NamedTuple):
    logits: Float[Array, "b h w"]  # At `LOGIT_STRIDE`.
    object_scores: Float[Array, " b"]  # Positive if the object is in the frame.
    entry: MemoryEntry


class Sam2(nnx.Module):
    def __init__(self, size: str, *, rngs: nnx.Rngs) -> None:
        self.image_encoder = ImageEncoder(HIERA_SIZES[size], rngs=rngs)
        self.prompt_encoder = PromptEncoder(rngs=rngs)
        self.mask_decoder = MaskDecoder(rngs=rngs)
        self.memory_encoder = MemoryEncoder(rngs=rngs)
        self.memory_attention = MemoryAttention(rngs=rngs)
        self.pointer_head = Mlp((CHANNELS,) * 4, rngs=rngs)
        self.mask_prompt_conv = create_conv(1, 1, 4, 4, padded=False, rngs=rngs)
        self.no_memory_code = create_embedding(1, 1, CHANNELS, rngs=rngs)
        self.no_object_pointer = create_embedding(1, CHANNELS, rngs=rngs)

    def encode_image(self, images: Float[Array, "b h w 3"]) -> ImageFeatures:
        """`images` are normalised with ImageNet's statistics."""
        return self.image_encoder(images)

    def propose_masks(self, features: ImageFeatures, points: Points) -> Candidates:
        """Returns four candidate masks for each prompt, without memory."""
        return self._decode(features, features.coarse + self.no_memory_code[...], points)

    def predict_from_points(self, features: ImageFeatures, points: Points) -> Prediction:
        candidates = self.propose_masks(features, points)
        is_ambiguous = (points.labels >= 0).sum(axis=1) <= 1
        best = _find_best_alternative(candidates)
        mask_index = jnp.where(is_ambiguous | ~_is_stable(candidates.logits[:, 0]), best, 0)
        logits = _select_logits(candidates, mask_index)
        pointers = self._create_pointers(candidates, jnp.where(is_ambiguous, best, 0))
        mask = _upsample_logits(logits) > 0
        return self._create_prediction(features, logits, candidates.object_scores, pointers, mask)

    def predict_from_mask(self, features: ImageFeatures, mask: Bool[Array, "b h w"]) -> Prediction:
        """The given mask is the output. The decoder only supplies the object pointer."""
        mask_prompt = self.mask_prompt_conv(mask.astype(jnp.float32)[..., None])
        candidates = self._decode(
            features, features.coarse, create_empty_points(len(mask)), mask_prompt
        )
        pointers = self._create_pointers(candidates, _find_best_alternative(candidates))
        is_present = mask.any(axis=(1, 2))
        pointers = jnp.where(is_present[:, None], pointers, self.no_object_pointer[...])
        shape = (len(mask), *features.fine.shape[1:3])
        logits = jax.image.resize(convert_to_logits(mask), shape, "linear", precision=PRECISION)
        return self._create_prediction(
            features, logits, convert_to_logits(is_present), pointers, mask
        )

    def predict_from_memory(
        self, features: ImageFeatures, memory: Memory, frame: ArrayLike, direction: ArrayLike = 1
    ) -> Prediction:
        """Tracks into the frame with index `frame`. `direction` is 1, or -1 for backwards.

        Every object needs a prompted frame in `memory`.
        """
        conditioned = self.memory_attention(features.coarse, memory, frame, direction)
        candidates = self._decode(features, conditioned, create_empty_points(len(conditioned)))
        best = _find_best_alternative(candidates)
        logits, pointers = _select_logits(candidates, best), self._create_pointers(candidates, best)
        mask = jax.nn.sigmoid(_upsample_logits(logits))
        return self._create_prediction(features, logits, candidates.object_scores, pointers, mask)

    def _decode(
        self, features: ImageFeatures, coarse: Array, points: Points, mask: Array | None = None
    ) -> Candidates:
        points = points.append_no_point()
        height, width = features.fine.shape[1:3]
        return call_traced_once(
            self.mask_decoder,
            features._replace(coarse=coarse + self.prompt_encoder.embed_mask(mask)),
            self.prompt_encoder.create_grid_code(*coarse.shape[1:3]),
            self.prompt_encoder.embed_points(points, (height * LOGIT_STRIDE, width * LOGIT_STRIDE)),
            points.labels != PointLabel.UNUSED,
        )

    def _create_pointers(self, candidates: Candidates, index: Array) -> Array:
        pointers = self.pointer_head(candidates.tokens[jnp.arange(len(index)), index])
        return jnp.where(
            candidates.object_scores[:, None] > 0, pointers, self.no_object_pointer[...]
        )

    def _create_prediction(
        self, features: ImageFeatures, logits: Array, scores: Array, pointers: Array, mask: Array
    ) -> Prediction:
        feature_map = call_traced_once(self.memory_encoder, features.coarse, mask, scores > 0)
        return Prediction(logits, scores, MemoryEntry(feature_map, pointers))


def _find_best_alternative(candidates: Candidates) -> Array:
    return 1 + candidates.ious[:, 1:].argmax(axis=1)


def _is_stable(logits: Float[Array, "b h w"]) -> Bool[Array, " b"]:
    inner, outer = ((logits > t).sum(axis=(1, 2)) for t in (STABILITY_MARGIN, -STABILITY_MARGIN))
    return inner >= MIN_STABILITY * outer


def _select_logits(candidates: Candidates, index: Array) -> Array:
    logits = candidates.logits[jnp.arange(len(index)), index]
    return jnp.where(candidates.object_scores[:, None, None] > 0, logits, ABSENT_LOGIT)


def _upsample_logits(logits: Array) -> Array:
    rows, columns = (
        create_resize_matrix(n, LOGIT_STRIDE * n, "half_pixel") for n in logits.shape[1:]
    )
    return resize_planes(logits, rows, columns)
