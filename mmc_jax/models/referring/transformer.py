"""The deformable encoder and decoder. Both treat each frame independently."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from flax import nnx
from jaxtyping import Array, Bool, Float

from mmc_jax.layers.attention import Tokens
from mmc_jax.layers.compilation import call_block
from mmc_jax.layers.deformable import DeformableAttention, split_levels
from mmc_jax.layers.dropout import DropoutKeys
from mmc_jax.layers.linear import create_embedding, create_linear
from mmc_jax.layers.resize import Size
from mmc_jax.layers.transformer import Mlp
from mmc_jax.models.referring.architecture import ReferringArchitecture
from mmc_jax.models.referring.blocks import FeedForward, PackedAttention, Residual
from mmc_jax.models.referring.extent import Extent

LEVEL_COUNT = 4
DROPOUT_RATE = 0.1


class Objects(NamedTuple):
    """What the decoder's layers find in each frame."""

    states: Float[Array, "t layer q c"]
    boxes: Float[Array, "t layer q 4"]  # Centre x and y, width and height, relative to the frame.
    anchors: Float[Array, "t layer q 4"]  # The logits of the reference that each layer refines.


class _Cells(NamedTuple):
    """The cells of all levels, one after another."""

    extents: list[Extent]
    ratios: Float[Array, "level 2"]  # The unpadded share of each level's width and height.
    is_valid: Bool[Array, "1 n"]

    @property
    def sizes(self) -> list[Size]:
        return [extent.size for extent in self.extents]


def flatten_levels(levels: Sequence[Float[Array, "... h w c"]]) -> Float[Array, "... n c"]:
    return jnp.concatenate([rearrange(x, "... h w c -> ... (h w) c") for x in levels], axis=-2)


class EncoderLayer(nnx.Module):
    def __init__(self, architecture: ReferringArchitecture, *, rngs: nnx.Rngs) -> None:
        channels, rate = architecture.channels, DROPOUT_RATE * architecture.dropout_scale
        self.self_attn = DeformableAttention(channels, architecture.head_count, rngs=rngs)
        self.residual1 = Residual(channels, rate, rngs=rngs)
        self.ffn2 = FeedForward(channels, architecture.hidden_channels, rate, rngs=rngs)

    def __call__(
        self, x: Tokens, code: Array, references: Array, cells: _Cells, dropout: DropoutKeys | None
    ) -> Tokens:
        update = self.self_attn(x + code, references, x, cells.sizes, cells.is_valid)
        return self.ffn2(self.residual1(x, update, dropout), dropout)


class DecoderLayer(nnx.Module):
    def __init__(self, architecture: ReferringArchitecture, *, rngs: nnx.Rngs) -> None:
        channels, rate = architecture.channels, DROPOUT_RATE * architecture.dropout_scale
        self.self_attn = PackedAttention(channels, architecture.head_count, rate, rngs=rngs)
        self.cross_attn = DeformableAttention(channels, architecture.head_count, rngs=rngs)
        self.residual1, self.residual2 = (Residual(channels, rate, rngs=rngs) for _ in range(2))
        self.ffn3 = FeedForward(channels, architecture.hidden_channels, rate, rngs=rngs)

    def __call__(
        self,
        y: Tokens,
        code: Array,
        references: Array,
        memory: Tokens,
        cells: _Cells,
        dropout: DropoutKeys | None,
    ) -> Tokens:
        y = self.residual2(y, self.self_attn(y + code, y + code, y, dropout=dropout), dropout)
        references = references[:, :, None] * jnp.tile(cells.ratios, references.shape[-1] // 2)
        update = self.cross_attn(y + code, references, memory, cells.sizes, cells.is_valid)
        return self.ffn3(self.residual1(y, update, dropout), dropout)


class DeformableTransformer(nnx.Module):
    def __init__(self, architecture: ReferringArchitecture, *, rngs: nnx.Rngs) -> None:
        channels, depth = architecture.channels, architecture.decoder_layers
        self.level_embed = create_embedding(LEVEL_COUNT, channels, rngs=rngs)
        self.encoder = nnx.List(
            EncoderLayer(architecture, rngs=rngs) for _ in range(architecture.encoder_layers)
        )
        self.decoder = nnx.List(DecoderLayer(architecture, rngs=rngs) for _ in range(depth))
        self.query_embed = create_embedding(architecture.query_count, channels, rngs=rngs)
        self.reference_points = create_linear(channels, 2, rngs=rngs)
        self.bbox_embed = nnx.List(Mlp((*[channels] * 3, 4), rngs=rngs) for _ in range(depth))

    def __call__(
        self,
        levels: list[Array],
        extent: Extent,
        first_query: Float[Array, " c"],
        dropout: DropoutKeys | None,
    ) -> tuple[list[Array], Objects]:
        """Returns the encoded levels, finest first, and the decoder's objects."""
        extents = [extent.resize(x.shape[1:3]) for x in levels]
        ratios = jnp.stack([x.lengths / np.array(x.size[::-1]) for x in extents])
        cells = _Cells(extents, ratios, jnp.concatenate([x.mask for x in extents])[None])
        memory = self._encode(flatten_levels(levels), cells, dropout)
        return split_levels(memory, cells.sizes), self._decode(memory, cells, first_query, dropout)

    def _encode(self, x: Tokens, cells: _Cells, dropout: DropoutKeys | None) -> Tokens:
        codes, centers = [], []
        for level, extent in enumerate(cells.extents):
            codes.append(extent.create_code(x.shape[-1]) + self.level_embed[level])
            indices = jnp.meshgrid(*map(jnp.arange, extent.size[::-1]))
            centers.append((jnp.stack(indices, axis=-1) + 0.5) / extent.lengths)
        code = flatten_levels(codes)
        references = flatten_levels(centers)[None, :, None] * cells.ratios
        for layer in self.encoder:
            x = call_block(layer, x, code, references, cells, dropout=dropout)
        return x

    def _decode(
        self, memory: Tokens, cells: _Cells, first_query: Array, dropout: DropoutKeys | None
    ) -> Objects:
        code = self.query_embed[...]
        y = jnp.broadcast_to(first_query, (len(memory), *code.shape))
        references = jnp.tile(jax.nn.sigmoid(self.reference_points(code)), (len(memory), 1, 1))
        layers = []
        for layer, box_head in zip(self.decoder, self.bbox_embed, strict=True):
            y = call_block(layer, y, code, references, memory, cells, dropout=dropout)
            anchors = jnp.log(jnp.maximum(references, 1e-5) / jnp.maximum(1 - references, 1e-5))
            anchors = jnp.pad(anchors, ((0, 0), (0, 0), (0, 4 - anchors.shape[-1])))
            layers.append(Objects(y, jax.nn.sigmoid(box_head(y) + anchors), anchors))
            references = jax.lax.stop_gradient(layers[-1].boxes)
        return jax.tree.map(lambda *x: jnp.stack(x, axis=1), *layers)
