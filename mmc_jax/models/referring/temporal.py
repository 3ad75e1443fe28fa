"""Turning each frame's queries into queries of the whole clip: MUTR's MTI and SOC's VOC."""

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from mmc_jax.layers.dropout import DropoutKeys
from mmc_jax.layers.linear import create_embedding
from mmc_jax.layers.normalization import create_layer_norm
from mmc_jax.models.referring.architecture import ReferringArchitecture
from mmc_jax.models.referring.blocks import FeedForward, PackedAttention, Residual


class TemporalLayer(nnx.Module):
    """One layer of the encoder, and one of the decoder."""

    def __init__(self, architecture: ReferringArchitecture, rate: float, *, rngs: nnx.Rngs) -> None:
        channels = architecture.channels
        self.frame_attention, self.cross_attention, self.self_attention = (
            PackedAttention(channels, architecture.head_count, rate, rngs=rngs) for _ in range(3)
        )
        self.frame_residual, self.cross_residual, self.self_residual = (
            Residual(channels, rate, rngs=rngs) for _ in range(3)
        )
        self.frame_ffn, self.clip_ffn = (
            FeedForward(channels, architecture.hidden_channels, rate, rngs=rngs) for _ in range(2)
        )

    def encode(
        self, z: Float[Array, "t q c"], window: int, shift: int, dropout: DropoutKeys | None
    ) -> Float[Array, "t q c"]:
        """Attention stays among the frames with equal `(t + shift) // window`."""
        padding = shift, -(len(z) + shift) % window
        groups = jnp.pad(z, (padding, (0, 0), (0, 0))).reshape(-1, window * z.shape[1], z.shape[2])
        is_valid = np.pad(np.ones(len(z), bool), padding).repeat(z.shape[1])
        mask = jnp.asarray(is_valid.reshape(len(groups), -1))
        update = self.frame_attention(groups, groups, groups, mask, dropout)
        update = update.reshape(-1, *z.shape[1:])[shift : shift + len(z)]
        return self.frame_ffn(self.frame_residual(z, update, dropout), dropout)

    def decode(
        self, v: Array, code: Array, keys: Array, values: Array, dropout: DropoutKeys | None
    ) -> Array:
        update = self.cross_attention(v + code, keys, values, dropout=dropout)
        v = self.cross_residual(v, update, dropout)
        update = self.self_attention(v + code, v + code, v, dropout=dropout)
        return self.clip_ffn(self.self_residual(v, update, dropout), dropout)


class TemporalModule(nnx.Module):
    def __init__(
        self,
        architecture: ReferringArchitecture,
        rate: float,
        window: int | None,
        *,
        rngs: nnx.Rngs,
    ) -> None:
        """`window` is the number of frames that attend to each other, or None for all."""
        shape = (architecture.query_count, architecture.channels)
        rate = rate * architecture.dropout_scale
        self.window = window
        self.layers = nnx.List(
            TemporalLayer(architecture, rate, rngs=rngs)
            for _ in range(architecture.temporal_layers)
        )
        self.fq_pos, self.query_embed = (create_embedding(*shape, rngs=rngs) for _ in range(2))
        self.decoder_norm = create_layer_norm(architecture.channels, rngs=rngs)

    def __call__(
        self,
        z: Float[Array, "t q c"],
        first_queries: Array,
        shifts_windows: bool,
        dropout: DropoutKeys | None,
    ) -> Float[Array, "q c"]:
        for index, layer in enumerate(self.layers):
            shift = self.window // 2 if self.window and shifts_windows and index % 2 else 0
            z = layer.encode(z, self.window or len(z), shift, dropout)
        keys, values = (x.reshape(1, -1, z.shape[-1]) for x in (z + self.fq_pos[...], z))
        v = jnp.broadcast_to(first_queries, (1, *z.shape[1:]))
        for layer in self.layers:
            v = layer.decode(v, self.query_embed[...], keys, values, dropout)
        return self.decoder_norm(v[0])
