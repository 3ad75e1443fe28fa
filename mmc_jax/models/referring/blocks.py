"""PyTorch's multi-head attention, and the post-norm sublayers that both networks consist of."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from einops import rearrange
from flax import nnx
from jaxtyping import Array, Bool, Float

from mmc_jax.layers.attention import Tokens, attend
from mmc_jax.layers.chunking import map_row_chunks
from mmc_jax.layers.dropout import DropoutKeys, apply_dropout
from mmc_jax.layers.linear import create_embedding, create_linear, einsum
from mmc_jax.layers.normalization import create_layer_norm
from mmc_jax.layers.transformer import Mlp

QUERY, KEY, VALUE = range(3)


class Text(NamedTuple):
    words: Float[Array, "n c"]
    code: Float[Array, "n c"]
    is_valid: Bool[Array, " n"]
    sentence: Float[Array, " c"] | None  # SOC's. MUTR derives its own from the clip.


class PackedAttention(nnx.Module):
    """The query, key and value projections are one matrix, as in `torch.nn.MultiheadAttention`."""

    def __init__(self, channels: int, head_count: int, rate: float = 0, *, rngs: nnx.Rngs) -> None:
        self.head_count, self.rate = head_count, rate
        self.in_proj_weight = create_embedding(3 * channels, channels, rngs=rngs)
        self.in_proj_bias = nnx.Param(jnp.zeros(3 * channels))
        self.out_proj = create_linear(channels, channels, rngs=rngs)

    def __call__(
        self,
        queries: Tokens,
        keys: Tokens,
        values: Tokens,
        key_mask: Bool[Array, "b n"] | None = None,
        dropout: DropoutKeys | None = None,
    ) -> Tokens:
        q, k, v = map(self._project, (queries, keys, values), range(3))
        drop = partial(apply_dropout, rate=self.rate, dropout=dropout)
        drop_weights = drop if dropout and self.rate else None
        return self.out_proj(attend(q, k, v, self.head_count, key_mask, drop_weights=drop_weights))

    def attend_to_text(
        self, queries: Float[Array, "... c"], text: Text, dropout: DropoutKeys | None = None
    ) -> Float[Array, "... c"]:
        """With few words, projecting them through both matrices is cheaper than the queries."""
        keys, channels = text.words + text.code, queries.shape[-1]
        if len(keys) * self.head_count > 2 * channels:
            inputs = queries.reshape(-1, channels), keys, text.words, text.is_valid
            q, k, v, mask = (x[None] for x in inputs)
            return self(q, k, v, mask, dropout).reshape(queries.shape)
        k, v = (self._split_heads(self._project(*x)) for x in ((keys, KEY), (text.words, VALUE)))
        k *= k.shape[-1] ** -0.5
        weight, bias = self._get_head_weights(QUERY)
        scores = einsum("...c,chn->...hn", queries, einsum("hdc,nhd->chn", weight, k))
        scores += jnp.where(text.is_valid, einsum("hd,nhd->hn", bias, k), -jnp.inf)
        weights = apply_dropout(jax.nn.softmax(scores), self.rate, dropout)
        kernel = rearrange(self.out_proj.kernel[...], "(h d) c -> h d c", h=self.head_count)
        assert self.out_proj.bias is not None
        outputs = einsum("nhd,hdc->hnc", v, kernel)
        return einsum("...hn,hnc->...c", weights, outputs) + self.out_proj.bias[...]

    def attend_from_token(
        self, query: Float[Array, " c"], cells: Float[Array, "n c"], is_valid: Bool[Array, " n"]
    ) -> Float[Array, " c"]:
        """The cells are never projected: the query is, in reverse, and so is their average."""
        q = self._split_heads(self._project(query, QUERY))
        directions = einsum("hd,hdc->ch", q * q.shape[-1] ** -0.5, self._get_head_weights(KEY)[0])
        scores = jnp.where(is_valid, einsum("nc,ch->nh", cells, directions).T, -jnp.inf)
        averages = einsum("hn,nc->hc", jax.nn.softmax(scores), cells)
        weight, bias = self._get_head_weights(VALUE)
        return self.out_proj((einsum("hc,hdc->hd", averages, weight) + bias).ravel())

    def _get_head_weights(self, role: int) -> tuple[Array, Array]:
        weight, bias = (
            rearrange(x[...], "(role h d) ... -> role h d ...", role=3, h=self.head_count)[role]
            for x in (self.in_proj_weight, self.in_proj_bias)
        )
        return weight, bias

    def _project(self, x: Array, role: int) -> Array:
        weight, bias = self._get_head_weights(role)
        return einsum("...c,dc->...d", x, weight.reshape(-1, x.shape[-1])) + bias.ravel()

    def _split_heads(self, x: Array) -> Array:
        return rearrange(x, "... (h d) -> ... h d", h=self.head_count)


class Residual(nnx.Module):
    """Adds an update, with dropout, and normalises."""

    def __init__(self, channels: int, rate: float, *, rngs: nnx.Rngs) -> None:
        self.rate = rate
        self.norm = create_layer_norm(channels, rngs=rngs)

    def __call__(self, x: Array, update: Array, dropout: DropoutKeys | None = None) -> Array:
        return self.norm(x + apply_dropout(update, self.rate, dropout))


class FeedForward(nnx.Module):
    """A feed-forward sublayer with its residual. `mlp` may have dropout between its layers."""

    def __init__(self, channels: int, hidden_channels: int, rate: float, *, rngs: nnx.Rngs) -> None:
        self.rate = rate
        self.mlp = Mlp((channels, hidden_channels, channels), rngs=rngs)
        self.residual = Residual(channels, rate, rngs=rngs)

    def __call__(self, x: Array, dropout: DropoutKeys | None = None) -> Array:
        if dropout and self.rate:  # A loop would repeat one mask.
            hidden = apply_dropout(jax.nn.relu(self.mlp.hidden[0](x)), self.rate, dropout)
            return self.residual(x, self.mlp.final(hidden), dropout)
        return self.residual(x, apply_in_chunks(self.mlp, x))


def apply_in_chunks(mlp: Mlp, x: Array) -> Array:
    rows = map_row_chunks(mlp, mlp.final.in_features, x.reshape(-1, x.shape[-1]))
    return rows.reshape(*x.shape[:-1], -1)
