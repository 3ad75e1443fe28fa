"""The few-shot network: HSNet, with or without the MMC decoder."""

import jax
import jax.numpy as jnp
from einops import rearrange
from flax import nnx
from jaxtyping import Array, Float

from mmc_jax.errors import InputError
from mmc_jax.layers.computation import run_block
from mmc_jax.layers.dropout import DropoutKeys
from mmc_jax.layers.resize import Size
from mmc_jax.models.architecture import Architecture
from mmc_jax.models.backbones import BACKBONES
from mmc_jax.models.block_correlation import convolve_correlation
from mmc_jax.models.head import SegmentationHead
from mmc_jax.models.hypercorrelation import Pyramid, Support, create_support, create_tap
from mmc_jax.models.mmc_decoder import ClipMap, MmcDecoder
from mmc_jax.models.squeeze import (
    SqueezeNetwork,
    SqueezeOutput,
    average_support_axes,
    get_squeezed_lengths,
)


class FewShotModel(nnx.Module):
    """Runs in three stages, so that callers can reuse each stage's result.

    `encode` runs once per image, `compare` once per frame and support, and `decode` once per clip
    and support.
    """

    def __init__(self, architecture: Architecture, *, rngs: nnx.Rngs) -> None:
        channels = architecture.channels
        self.architecture = architecture
        self.backbone = BACKBONES[architecture.backbone](rngs=rngs)
        self.squeeze = SqueezeNetwork(self.backbone.tap_counts, channels, rngs=rngs)
        self.decoder = (
            None if architecture.variant == "baseline" else MmcDecoder(architecture, rngs=rngs)
        )
        self.head = SegmentationHead(
            channels[2], channels[1], architecture.square_upsampling, rngs=rngs
        )

    def encode(self, images: Float[Array, "... h w 3"]) -> Pyramid:
        """Returns the frozen features of normalised `images`."""
        levels = jax.lax.stop_gradient(self.backbone(images.reshape(-1, *images.shape[-3:])))
        return [
            [create_tap(x.reshape(*images.shape[:-3], *x.shape[1:])) for x in level]
            for level in levels
        ]

    create_support = staticmethod(create_support)

    def compare(self, query: Pyramid, support: Support) -> list[ClipMap]:
        """Returns one map per level for `query`, `(b, t, ...)`, and `support`, `(b, ...)`."""
        return [
            rearrange(average_support_axes(x), "(b t) ... -> b t ...", b=len(support.masks[0]))
            for x in self.squeeze_correlations(query, support).mixed
        ]

    def squeeze_correlations(self, query: Pyramid, support: Support) -> SqueezeOutput:
        levels = zip(self.squeeze.get_first_convs(), query, *support, strict=True)
        return self.squeeze([convolve_correlation(*level) for level in levels])

    def decode(
        self, levels: list[ClipMap], dropout: DropoutKeys | None = None
    ) -> Float[Array, "b t 2 h w"]:
        """Returns background and foreground logits at twice the finest grid size."""
        x = levels[-1] if self.decoder is None else self.decoder(levels, dropout)
        return jnp.moveaxis(run_block(self.head, x), -1, -3)

    def check_image_size(self, size: Size) -> None:
        """Rejects a size at which the squeezed levels cannot be summed."""

        def is_valid(length: int) -> bool:
            squeezed = set(get_squeezed_lengths(self.backbone.get_grid_lengths(length)))
            return len(squeezed) == 1 and 0 not in squeezed

        for length in size:
            if not is_valid(length):
                candidates = filter(is_valid, range(max(length - 64, 1), length + 64))
                nearest = min(candidates, key=lambda candidate: abs(candidate - length))
                raise InputError(
                    f"data.image_size is {size}, but with {self.architecture.backbone} a side of "
                    f"{length} gives the three levels unequal support grids. Use {nearest}."
                )
