"""MUTR and SOC, as their differences from the shared network."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from mmc_jax.layers.initializers import create_abstract_module
from mmc_jax.layers.linear import create_embedding, create_linear
from mmc_jax.models.referring.architecture import ReferringArchitecture
from mmc_jax.models.referring.blocks import FeedForward, PackedAttention, Residual, Text
from mmc_jax.models.referring.cross_modal_fpn import Clip, CrossModalFpn
from mmc_jax.models.referring.extent import Extent
from mmc_jax.models.referring.network import Dropout, ReferringNetwork
from mmc_jax.models.referring.spatial_decoder import SpatialDecoder
from mmc_jax.models.referring.temporal import TemporalModule
from mmc_jax.models.referring.transformer import Objects


def _flatten_clip(x: Clip, extent: Extent) -> tuple[Array, Array]:
    """Returns the cells of all frames, and which of them are no padding."""
    return x.reshape(-1, x.shape[-1]), jnp.tile(extent.resize(x.shape[1:3]).mask, len(x))


class Mutr(ReferringNetwork):
    def __init__(self, architecture: ReferringArchitecture, *, rngs: nnx.Rngs) -> None:
        super().__init__(architecture, CrossModalFpn, rngs=rngs)
        channels = architecture.channels
        self.aggregation_attention = PackedAttention(channels, architecture.head_count, rngs=rngs)
        self.aggregation_residual = Residual(channels, 0, rngs=rngs)
        self.aggregation_ffn = FeedForward(channels, architecture.hidden_channels, 0, rngs=rngs)
        self.mti = TemporalModule(architecture, 0.2, window=4, rngs=rngs)
        self.clip_query_start = create_embedding(architecture.query_count, channels, rngs=rngs)

    def pool_text(self, hidden: Array, dropout: Dropout) -> None:
        return None

    def fuse(self, x: Clip, attended_text: Clip) -> Clip:
        return x + attended_text

    def create_first_query(self, levels: list[Clip], text: Text, extent: Extent) -> Array:
        """Multi-scale temporal aggregation. Tokens do not interact, so only the first is needed."""
        token = text.words[0]
        for x in levels:
            update = self.aggregation_attention.attend_from_token(
                token + text.code[0], *_flatten_clip(x, extent)
            )
            token = self.aggregation_ffn(self.aggregation_residual(token, update))
        return token

    def relate_frames(
        self, states: Array, text: Text, is_training: bool, dropout: Dropout
    ) -> Array:
        return self.mti(states, self.clip_query_start[...], not is_training, dropout)

    def get_head_inputs(self, states: Array, clip_queries: Array) -> Array:
        return jnp.broadcast_to(clip_queries, states.shape)

    def predict_boxes(self, objects: Objects, layer: int, head_inputs: Array) -> Array:
        return objects.boxes[:, layer]


class Soc(ReferringNetwork):
    def __init__(self, architecture: ReferringArchitecture, *, rngs: nnx.Rngs) -> None:
        super().__init__(architecture, SpatialDecoder, rngs=rngs)
        self.pooler = create_linear(*[self.text_encoder.channels] * 2, rngs=rngs)
        self.reverse_fusion = PackedAttention(
            architecture.channels, architecture.head_count, rngs=rngs
        )
        self.voc = TemporalModule(architecture, 0.1, window=None, rngs=rngs)

    def pool_text(self, hidden: Array, dropout: Dropout) -> Array:
        return self.project_text(jnp.tanh(self.pooler(hidden[0])), dropout)

    def fuse(self, x: Clip, attended_text: Clip) -> Clip:
        return x * attended_text

    def create_first_query(self, levels: list[Clip], text: Text, extent: Extent) -> Array:
        return jnp.zeros(self.architecture.channels)

    def relate_frames(
        self, states: Array, text: Text, is_training: bool, dropout: Dropout
    ) -> Array:
        assert text.sentence is not None
        return self.voc(states, text.sentence, False, dropout)

    def get_head_inputs(self, states: Array, clip_queries: Array) -> Array:
        return states + clip_queries

    def predict_boxes(self, objects: Objects, layer: int, head_inputs: Array) -> Array:
        offsets = self.transformer.bbox_embed[layer](head_inputs)
        return jax.nn.sigmoid(offsets + objects.anchors[:, layer])

    def describe_clip(self, levels: list[Clip], text: Text, extent: Extent) -> Array:
        x = levels[2]
        code = extent.resize(x.shape[1:3]).create_code(x.shape[-1])
        (keys, mask), (values, _) = _flatten_clip(x + code, extent), _flatten_clip(x, extent)
        attended = self.reverse_fusion(text.words[None], keys[None], values[None], mask[None])[0]
        return (text.words * attended).mean(axis=0, where=text.is_valid[:, None])


def create_abstract_network(architecture: ReferringArchitecture) -> ReferringNetwork:
    network_class = Mutr if architecture.variant == "mutr" else Soc
    return create_abstract_module(lambda rngs: network_class(architecture, rngs=rngs))


def _is_trainable(path: tuple, _: object) -> bool:
    """ResNet's stem, first stage and normalisations are frozen."""
    if path[:2] != ("backbone", "resnet"):
        return True
    return path[2] == "stages" and path[3] != 0 and "frozen_norm" not in path


TRAINABLE = nnx.All(nnx.Param, _is_trainable)
