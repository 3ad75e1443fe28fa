"""The few-shot network: HSNet, with or without the MMC decoder."""

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from flax import nnx
from jaxtyping import Array, Float

from mmc_jax.errors import InputError
from mmc_jax.layers.computation import run_block
from mmc_jax.layers.dropout import DropoutKeys
from mmc_jax.layers.resize import Size
from mmc_jax.models import x3d
from mmc_jax.models.architecture import Architecture
from mmc_jax.models.backbones import BACKBONES, IMAGENET_MEAN, IMAGENET_STD, Levels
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
from mmc_jax.models.x3d import DYNAMIC_BACKBONES


class FewShotModel(nnx.Module):
    """Runs in three stages, so that callers can reuse each stage's result.

    `encode` runs once per image, `compare` once per frame and support, and `decode` once per clip
    and support.
    """

    def __init__(self, architecture: Architecture, *, rngs: nnx.Rngs) -> None:
        channels = architecture.channels
        self.architecture = architecture
        self.backbone = BACKBONES[architecture.backbone](rngs=rngs)
        create_dynamic = DYNAMIC_BACKBONES.get(architecture.dynamic_backbone)
        self.dynamic_backbone = create_dynamic(rngs=rngs) if create_dynamic else None
        backbones = filter(None, (self.backbone, self.dynamic_backbone))
        tap_counts = tuple(map(sum, zip(*(x.tap_counts for x in backbones), strict=True)))
        self.squeeze = SqueezeNetwork(tap_counts, channels, rngs=rngs)
        self.decoder = (
            None if architecture.variant == "baseline" else MmcDecoder(architecture, rngs=rngs)
        )
        self.head = SegmentationHead(
            channels[2], channels[1], architecture.square_upsampling, rngs=rngs
        )

    def encode(self, inputs: Float[Array, "... h w 3"]) -> Pyramid:
        """Returns the frozen features of normalised images, or windows `(..., time, h, w, 3)`."""
        if self.dynamic_backbone is None:
            return self.encode_static(inputs)
        return merge_streams(
            self.encode_dynamic(inputs), self.encode_static(inputs[..., 0, :, :, :])
        )

    def encode_static(self, images: Float[Array, "... h w 3"]) -> Pyramid:
        return _create_pyramid(
            self.backbone(images.reshape(-1, *images.shape[-3:])), images.shape[:-3]
        )

    def encode_dynamic(self, windows: Float[Array, "... time h w 3"]) -> Pyramid:
        """Each tap is averaged over time. `windows` are normalised like images."""
        assert self.dynamic_backbone is not None
        pixels = windows.reshape(-1, *windows.shape[-4:]) * np.array(IMAGENET_STD) + np.array(
            IMAGENET_MEAN
        )
        stages = self.dynamic_backbone((pixels - x3d.PIXEL_MEAN) / x3d.PIXEL_STD)
        levels = [[x.mean(axis=1) for x in stage] for stage in stages[:1:-1]]
        return _create_pyramid(levels, windows.shape[:-4])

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


def merge_streams(dynamic: Pyramid, static: Pyramid) -> Pyramid:
    return [first + second for first, second in zip(dynamic, static, strict=True)]


def _create_pyramid(levels: Levels, batch_shape: tuple[int, ...]) -> Pyramid:
    levels = jax.lax.stop_gradient(levels)
    return [[create_tap(x.reshape(*batch_shape, *x.shape[1:])) for x in level] for level in levels]
