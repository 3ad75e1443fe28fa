"""The matching model: a small head on frozen DINOv2 features.

The head sees only similarities, never the features themselves, so it cannot memorise classes and
generalises from little data.
"""

import jax
import jax.numpy as jnp
from einops import rearrange, reduce
from flax import nnx
from jaxtyping import Array, Float

from mmc_jax.errors import InputError
from mmc_jax.layers.computation import run_block
from mmc_jax.layers.dropout import DropoutKeys
from mmc_jax.layers.linear import create_conv, create_linear, einsum, einsum_float32
from mmc_jax.layers.normalization import create_layer_norm
from mmc_jax.layers.resize import Size, resize
from mmc_jax.layers.transformer import gelu
from mmc_jax.models.architecture import Architecture
from mmc_jax.models.dinov2 import PATCH_SIZE, Dinov2
from mmc_jax.models.hypercorrelation import Pyramid, Support, Tap, create_tap
from mmc_jax.models.match_descriptors import DESCRIPTOR_COUNT, describe_matches
from mmc_jax.models.mmc_decoder import ClipMap

TAP_DEPTHS = (0.5, 0.75, 1.0)  # As fractions of the backbone's depth.
AFFINITY_TEMPERATURE = 0.1


class MatchingBlock(nnx.Module):
    """Mixes each cell with similar cells of the query, the whole query, and its neighbours."""

    def __init__(self, channels: int, *, rngs: nnx.Rngs) -> None:
        self.input_norm = create_layer_norm(channels, rngs=rngs)
        self.similar_cells = create_linear(channels, channels, use_bias=False, rngs=rngs)
        self.all_cells = create_linear(2 * channels, channels, use_bias=False, rngs=rngs)
        self.neighbours = create_conv(channels, channels, 3, rngs=rngs)
        self.output = create_linear(channels, channels, rngs=rngs)

    def __call__(self, x: ClipMap, affinity: Float[Array, "b t n n"]) -> ClipMap:
        normalized = self.input_norm(x)
        cells = rearrange(normalized, "b t h w c -> b t (h w) c")
        # The gradient of `max` divides by the number of cells that equal the result. That is 0,
        # and the gradient NaN, when XLA recomputes the cells with another rounding.
        maxima = jnp.take_along_axis(cells, cells.argmax(axis=2, keepdims=True), axis=2)
        summary = jnp.concatenate([cells.mean(axis=2), maxima[:, :, 0]], axis=-1)
        context = self.similar_cells(einsum("btij,btjc->btic", affinity, cells))
        context += self.all_cells(summary)[:, :, None]
        return x + self.output(gelu(self.neighbours(normalized) + context.reshape(x.shape)))


class MatchingModel(nnx.Module):
    """Has the three stages of `FewShotModel`. Its pyramid is a single level."""

    def __init__(self, architecture: Architecture, *, rngs: nnx.Rngs) -> None:
        channels = architecture.channels[-1]
        self.architecture = architecture
        self.backbone = Dinov2(architecture.backbone.removeprefix("dinov2_"), rngs=rngs)
        self.embedding = create_linear(len(TAP_DEPTHS) * DESCRIPTOR_COUNT, channels, rngs=rngs)
        self.mixers = nnx.List(
            MatchingBlock(channels, rngs=rngs) for _ in range(architecture.iterations)
        )
        self.classifier = create_conv(channels, 4, 3, rngs=rngs)  # A logit per quarter of a cell.

    def encode(self, images: Float[Array, "... h w 3"]) -> Pyramid:
        layers = self.backbone(images.reshape(-1, *images.shape[-3:]))
        grid_shape = (*images.shape[:-3], *(n // PATCH_SIZE for n in images.shape[-3:-1]), -1)
        taps = (layers[round(depth * len(self.backbone.blocks))][:, 1:] for depth in TAP_DEPTHS)
        level = [create_tap(self.backbone.final_norm(x).reshape(grid_shape)) for x in taps]
        return jax.lax.stop_gradient([level])

    @staticmethod
    def create_support(features: Pyramid, mask: Float[Array, "b h w"]) -> Support:
        """A cell's weight is the share of it that the mask covers, so no object vanishes."""
        pattern = "b (h y) (w x) -> b h w"
        shares = reduce(mask.astype(jnp.float32), pattern, "mean", y=PATCH_SIZE, x=PATCH_SIZE)
        return Support(features, [shares])

    def compare(self, query: Pyramid, support: Support) -> list[ClipMap]:
        [query_taps], [support_taps], [mask] = query, support.features, support.masks
        query_cells = [_normalize_cells(tap) for tap in query_taps]
        describe = jax.vmap(jax.vmap(describe_matches, (0, None, None)))  # Over b, then t.
        descriptors = [
            describe(
                cells,
                rearrange(tap.values / tap.norms[..., None], "b h w c -> b c (h w)"),
                rearrange(mask, "b h w -> b (h w)"),
            )
            for cells, tap in zip(query_cells, support_taps, strict=True)
        ]
        x = self.embedding(jnp.concatenate(descriptors, axis=-1))
        x = x.reshape(*query_taps[0].norms.shape, -1)
        similarity = einsum_float32("btic,btjc->btij", query_cells[-1], query_cells[-1])
        affinity = jax.nn.softmax(similarity / AFFINITY_TEMPERATURE)
        for block in self.mixers:
            x = run_block(block, x, affinity)
        return [x]

    def decode(
        self, levels: list[ClipMap], dropout: DropoutKeys | None = None
    ) -> Float[Array, "b t 2 h w"]:
        """Returns background and foreground logits at four times the grid size."""
        margin = rearrange(self.classifier(levels[0]), "b t h w (y x) -> b t (h y) (w x) 1", y=2)
        # Callers resize with aligned corners. The finer grid bounds that shift by 2 pixels.
        margin = resize(margin, (2 * margin.shape[2], 2 * margin.shape[3]), "half_pixel")[..., 0]
        return jnp.stack([jnp.zeros_like(margin), margin], axis=2)

    def check_image_size(self, size: Size) -> None:
        if any(length % PATCH_SIZE for length in size):
            raise InputError(f"data.image_size is {size}. DINOv2 needs multiples of {PATCH_SIZE}.")


def _normalize_cells(tap: Tap) -> Float[Array, "b t n c"]:
    return rearrange(tap.values / tap.norms[..., None], "b t h w c -> b t (h w) c")
