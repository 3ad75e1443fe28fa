"""What MUTR and SOC share, as stages that either treat frames independently or span the clip.

Inference runs the former frame by frame, and reuses those that do not read the text.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from einops import rearrange
from flax import nnx
from jaxtyping import Array, Float, Int

from mmc_jax.layers.dropout import DropoutKeys, apply_dropout
from mmc_jax.layers.linear import create_conv, create_linear
from mmc_jax.layers.normalization import GroupNorm, create_layer_norm
from mmc_jax.models.referring.architecture import ReferringArchitecture
from mmc_jax.models.referring.blocks import PackedAttention, Text
from mmc_jax.models.referring.cross_modal_fpn import Clip
from mmc_jax.models.referring.extent import Extent, create_sine_table
from mmc_jax.models.referring.mask_head import MaskHead
from mmc_jax.models.referring.resnet import TrainableResNet
from mmc_jax.models.referring.roberta import PADDING_ID, Roberta
from mmc_jax.models.referring.swin import SWIN_SIZES, Swin
from mmc_jax.models.referring.transformer import DROPOUT_RATE, DeformableTransformer, Objects

type Dropout = DropoutKeys | None


class Pixels(NamedTuple):
    """The pixel decoder's inputs at consecutive strides, and their copies for `mix_frames`."""

    maps: list[Clip]
    reduced: list[Any]


class Predictions(NamedTuple):
    """Of every decoder layer, for training."""

    class_logits: Float[Array, "layer t q class"]
    boxes: Float[Array, "layer t q 4"]
    mask_logits: Float[Array, "layer t q h w"]
    clip_queries: Float[Array, "layer q c"]
    sentence: Float[Array, " c"] | None  # For SOC's contrastive loss.


class ReferringNetwork(nnx.Module):
    pixel_decoder: Any

    def __init__(
        self, architecture: ReferringArchitecture, decoder_class: type, *, rngs: nnx.Rngs
    ) -> None:
        channels, self.rate = architecture.channels, DROPOUT_RATE * architecture.dropout_scale
        self.architecture = architecture
        self.backbone = (
            TrainableResNet(rngs=rngs)
            if architecture.backbone == "resnet50"
            else Swin(SWIN_SIZES[architecture.backbone], architecture.dropout_scale, rngs=rngs)
        )
        fine_width, *widths = self.backbone.widths
        self.level_convs = nnx.List(
            [
                *(create_conv(x, channels, 1, rngs=rngs) for x in widths),
                create_conv(widths[-1], channels, 3, 2, rngs=rngs),
            ]
        )
        self.level_norms = nnx.List(
            GroupNorm(channels, min(32, channels // 8)) for _ in self.level_convs
        )
        self.text_encoder = Roberta(
            architecture.text_encoder, architecture.vocabulary_size, self.rate, rngs=rngs
        )
        self.text_projection = create_linear(self.text_encoder.channels, channels, rngs=rngs)
        self.text_norm = create_layer_norm(channels, 1e-12, rngs=rngs)
        self.fusion = PackedAttention(channels, architecture.head_count, rngs=rngs)
        self.transformer = DeformableTransformer(architecture, rngs=rngs)
        self.pixel_decoder = decoder_class(architecture, fine_width, rngs=rngs)
        self.mask_head = MaskHead(channels, self.pixel_decoder.channels, rngs=rngs)
        self.class_embed = nnx.List(
            create_linear(channels, architecture.class_count, rngs=rngs)
            for _ in range(architecture.decoder_layers)
        )

    # The differences between the two networks.

    def pool_text(self, hidden: Float[Array, "n c"], dropout: Dropout) -> Array | None:
        raise NotImplementedError

    def fuse(self, x: Clip, attended_text: Clip) -> Clip:
        raise NotImplementedError

    def create_first_query(self, levels: list[Clip], text: Text, extent: Extent) -> Array:
        """Spans the clip."""
        raise NotImplementedError

    def relate_frames(
        self, states: Float[Array, "t q c"], text: Text, is_training: bool, dropout: Dropout
    ) -> Float[Array, "q c"]:
        """Spans the clip."""
        raise NotImplementedError

    def get_head_inputs(
        self, states: Float[Array, "t q c"], clip_queries: Array
    ) -> Float[Array, "t q c"]:
        raise NotImplementedError

    def predict_boxes(self, objects: Objects, layer: int, head_inputs: Array) -> Array:
        raise NotImplementedError

    def describe_clip(self, levels: list[Clip], text: Text, extent: Extent) -> Array | None:
        """Returns the target of a contrastive loss, if the network has one."""
        return None

    # The stages, in forward order.

    def encode_text(self, token_ids: Int[Array, " n"], dropout: Dropout = None) -> Text:
        is_valid = token_ids != PADDING_ID
        hidden = self.text_encoder(token_ids, is_valid, dropout)
        code = create_sine_table(is_valid, self.architecture.channels)
        return Text(
            self.project_text(hidden, dropout), code, is_valid, self.pool_text(hidden, dropout)
        )

    def project_text(self, hidden: Array, dropout: Dropout) -> Array:
        return apply_dropout(self.text_norm(self.text_projection(hidden)), self.rate, dropout)

    def encode_frames(self, frames: Clip, dropout: Dropout = None) -> tuple[list[Clip], Pixels]:
        """Returns the levels at strides 8 to 64, and stride 4. Only Video Swin spans the clip."""
        fine, *maps = self.backbone(frames, dropout)
        layers = zip(self.level_convs, self.level_norms, [*maps, maps[-1]], strict=True)
        return [norm(conv(x)) for conv, norm, x in layers], self.adapt_maps([fine], 0)

    def mix_frames(self, reduced: list[Any], extent: Extent, dropout: Dropout = None) -> list[Any]:
        """Spans the clip. `reduced` is of stride 4 alone, or of the three others."""
        stages = zip(self._get_stages(len(reduced)), reduced, strict=True)
        return [stage.mix_frames(x, extent, dropout) for stage, x in stages]

    def add_mixtures(
        self, maps: list[Clip], mixed: list[Any], dropout: Dropout = None
    ) -> list[Clip]:
        stages = zip(self._get_stages(len(maps)), maps, mixed, strict=True)
        return [stage.add_mixture(x, mixture, dropout) for stage, x, mixture in stages]

    def mix_pixels(self, groups: list[Pixels], extent: Extent, dropout: Dropout) -> list[Clip]:
        """Runs the two stages above on a whole clip."""
        return [
            x
            for maps, reduced in groups
            for x in self.add_mixtures(maps, self.mix_frames(reduced, extent, dropout), dropout)
        ]

    def fuse_levels(self, levels: list[Clip], text: Text) -> list[Clip]:
        return [self.fuse(x, self.fusion.attend_to_text(x, text)) for x in levels]

    def find_objects(
        self,
        levels: list[Clip],
        text: Text,
        first_query: Array,
        extent: Extent,
        dropout: Dropout = None,
    ) -> tuple[Objects, Pixels]:
        memory, objects = self.transformer(
            self.fuse_levels(levels, text), extent, first_query, dropout
        )
        return objects, self.adapt_maps(memory[:3], 1)

    def predict_masks(
        self,
        maps: list[Clip],
        head_inputs: Float[Array, "t q c"],
        centers: Float[Array, "t q 2"],
        text: Text,
        extent: Extent,
        dropout: Dropout = None,
    ) -> Float[Array, "t q h w"]:
        """`maps` are all four results of `add_mixtures`, and `centers` fractions of the frame."""
        pixels = self.pixel_decoder(maps, text, extent, dropout)
        project = partial(self.pixel_decoder.project_pixels, pixels)
        return self.mask_head(project, head_inputs, jax.lax.stop_gradient(centers) * extent.lengths)

    def predict_for_training(
        self, frames: Clip, token_ids: Int[Array, " n"], extent: Extent, dropout: Dropout
    ) -> Predictions:
        text = self.encode_text(token_ids, dropout)
        levels, fine = self.encode_frames(frames, dropout)
        first_query = self.create_first_query(levels, text, extent)
        objects, coarse = self.find_objects(levels, text, first_query, extent, dropout)
        maps, layers = self.mix_pixels([fine, coarse], extent, dropout), []
        for layer, class_head in enumerate(self.class_embed):
            clip_queries = self.relate_frames(objects.states[:, layer], text, True, dropout)
            inputs = self.get_head_inputs(objects.states[:, layer], clip_queries)
            layers.append(
                (
                    class_head(inputs),
                    self.predict_boxes(objects, layer, inputs),
                    clip_queries,
                    inputs,
                )
            )
        class_logits, boxes, clip_queries, inputs = map(jnp.stack, zip(*layers, strict=True))
        centers = rearrange(objects.boxes[..., :2], "t l q c -> t (l q) c")
        masks = self.predict_masks(
            maps, rearrange(inputs, "l t q c -> t (l q) c"), centers, text, extent, dropout
        )
        masks = rearrange(masks, "t (l q) h w -> l t q h w", l=len(layers))
        return Predictions(
            class_logits, boxes, masks, clip_queries, self.describe_clip(levels, text, extent)
        )

    def classify(self, objects: Objects, text: Text) -> tuple[Array, Array]:
        """Spans the clip. Returns the head inputs and the class logits of inference.

        The reference code relates the last layer's states, but uses the first layer's heads. The
        published scores depend on that.
        """
        clip_queries = self.relate_frames(objects.states[:, -1], text, False, None)
        inputs = self.get_head_inputs(objects.states[:, 0], clip_queries)
        return inputs, self.class_embed[0](inputs)

    def _get_stages(self, count: int) -> list[Any]:
        stages = list(self.pixel_decoder.stages)
        return stages[:1] if count == 1 else stages[1:]

    def adapt_maps(self, maps: list[Clip], first_level: int) -> Pixels:
        pairs = [self.pixel_decoder.stages[i].adapt(x) for i, x in enumerate(maps, first_level)]
        return Pixels([x for x, _ in pairs], [reduced for _, reduced in pairs])
