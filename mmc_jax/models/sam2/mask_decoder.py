"""SAM 2.1's mask decoder: two-way attention between prompt tokens and the image."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from einops import rearrange
from flax import nnx
from jaxtyping import Array, Bool, Float

from mmc_jax.layers.attention import Attention, Tokens
from mmc_jax.layers.linear import create_embedding, einsum
from mmc_jax.layers.normalization import create_layer_norm
from mmc_jax.layers.transformer import Mlp, gelu
from mmc_jax.models.sam2.hiera import NORM_EPSILON, Grid
from mmc_jax.models.sam2.image_encoder import CHANNELS, ImageFeatures

HEAD_COUNT = 8
CANDIDATE_COUNT = 4

_create_cross_attention = partial(Attention, CHANNELS, HEAD_COUNT, inner_channels=CHANNELS // 2)


class Candidates(NamedTuple):
    """Candidate 0 serves an unambiguous prompt, and the other three are alternatives."""

    logits: Float[Array, "b 4 h w"]  # At stride 4.
    ious: Float[Array, "b 4"]  # The model's own estimates.
    tokens: Float[Array, "b 4 c"]
    object_scores: Float[Array, " b"]  # Positive if the object is in the frame.


class TwoWayBlock(nnx.Module):
    def __init__(self, is_first: bool, *, rngs: nnx.Rngs) -> None:
        self.is_first = is_first
        self.self_attention = Attention(CHANNELS, HEAD_COUNT, rngs=rngs)
        self.token_attention = _create_cross_attention(rngs=rngs)
        self.mlp = Mlp((CHANNELS, 2048, CHANNELS), rngs=rngs)
        self.image_attention = _create_cross_attention(rngs=rngs)
        self.norms = nnx.List(create_layer_norm(CHANNELS, rngs=rngs) for _ in range(4))

    def __call__(
        self, tokens: Tokens, token_code: Tokens, is_used: Array, cells: Tokens, cell_code: Array
    ) -> tuple[Tokens, Tokens]:
        if self.is_first:  # The tokens are still their own code, and there is no residual.
            tokens = self.self_attention(tokens, tokens, tokens, key_mask=is_used)
        else:
            coded = tokens + token_code
            tokens += self.self_attention(coded, coded, tokens, key_mask=is_used)
        tokens, coded_cells = self.norms[0](tokens), cells + cell_code
        tokens = self.norms[1](
            tokens + self.token_attention(tokens + token_code, coded_cells, cells)
        )
        tokens = self.norms[2](tokens + self.mlp(tokens))
        update = self.image_attention(coded_cells, tokens + token_code, tokens, key_mask=is_used)
        return tokens, self.norms[3](cells + update)


class Upsampler(nnx.Module):
    """A transposed convolution with kernel size 2 and stride 2, as one matrix product."""

    def __init__(self, in_channels: int, out_channels: int, *, rngs: nnx.Rngs) -> None:
        self.kernel = create_embedding(2, 2, out_channels, in_channels, rngs=rngs)
        self.bias = nnx.Param(jnp.zeros(out_channels))

    def __call__(self, x: Grid) -> Grid:
        blocks = einsum("bhwi,yxoi->bhwyxo", x, self.kernel[...])
        return rearrange(blocks, "b h w y x c -> b (h y) (w x) c") + self.bias[...]


class MaskDecoder(nnx.Module):
    def __init__(self, *, rngs: nnx.Rngs) -> None:
        def create_head(out_channels: int) -> Mlp:
            return Mlp((CHANNELS, CHANNELS, CHANNELS, out_channels), rngs=rngs)

        self.object_token = create_embedding(1, CHANNELS, rngs=rngs)
        self.iou_token = create_embedding(1, CHANNELS, rngs=rngs)
        self.mask_tokens = create_embedding(CANDIDATE_COUNT, CHANNELS, rngs=rngs)
        self.blocks = nnx.List(TwoWayBlock(is_first, rngs=rngs) for is_first in (True, False))
        self.final_attention = _create_cross_attention(rngs=rngs)
        self.final_norm = create_layer_norm(CHANNELS, rngs=rngs)
        self.upsamplers = nnx.List(
            Upsampler(CHANNELS // before, CHANNELS // after, rngs=rngs)
            for before, after in ((1, 4), (4, 8))
        )
        self.upsampling_norm = create_layer_norm(CHANNELS // 4, NORM_EPSILON, rngs=rngs)
        self.mask_heads = nnx.List(create_head(CHANNELS // 8) for _ in range(CANDIDATE_COUNT))
        self.iou_head = create_head(CANDIDATE_COUNT)
        self.object_head = create_head(1)

    def __call__(
        self,
        features: ImageFeatures,
        cell_code: Float[Array, "n c"],
        prompts: Tokens,
        is_used: Bool[Array, "b n"],
    ) -> Candidates:
        """Each feature map has the batch size of `prompts`, or 1."""
        outputs = jnp.concatenate(
            [self.object_token[...], self.iou_token[...], self.mask_tokens[...]]
        )
        token_code = jnp.concatenate([jnp.tile(outputs, (len(prompts), 1, 1)), prompts], axis=1)
        is_used = jnp.pad(is_used, ((0, 0), (len(outputs), 0)), constant_values=True)
        tokens, cells = token_code, rearrange(features.coarse, "b h w c -> b (h w) c")
        for block in self.blocks:
            tokens, cells = block(tokens, token_code, is_used, cells, cell_code)
        tokens += self.final_attention(tokens + token_code, cells + cell_code, cells)
        tokens = self.final_norm(tokens)

        x = rearrange(cells, "b (h w) c -> b h w c", h=features.coarse.shape[1])
        x = gelu(self.upsampling_norm(self.upsamplers[0](x) + features.medium))
        x = gelu(self.upsamplers[1](x) + features.fine)
        mask_tokens = tokens[:, 2 : len(outputs)]
        kernels = jnp.stack([head(mask_tokens[:, i]) for i, head in enumerate(self.mask_heads)], 1)
        return Candidates(
            einsum("bkc,bhwc->bkhw", kernels, x),
            jax.nn.sigmoid(self.iou_head(tokens[:, 1])),
            mask_tokens,
            self.object_head(tokens[:, 0])[:, 0],
        )
