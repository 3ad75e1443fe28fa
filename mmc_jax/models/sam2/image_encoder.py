"""SAM 2.1's image encoder: Hiera and a feature pyramid."""

from typing import NamedTuple

from einops import repeat
from flax import nnx
from jaxtyping import Array, Float

from mmc_jax.errors import InputError
from mmc_jax.layers.linear import create_conv, einsum, einsum_float32
from mmc_jax.models.sam2.hiera import Grid, Hiera, HieraSize

CHANNELS = 256
SIZE_MULTIPLE = 32


class ImageFeatures(NamedTuple):
    fine: Grid  # Stride 4.
    medium: Grid  # Stride 8.
    coarse: Grid  # Stride 16.


class ImageEncoder(nnx.Module):
    def __init__(self, size: HieraSize, *, rngs: nnx.Rngs) -> None:
        self.trunk = Hiera(size, rngs=rngs)
        self.laterals = nnx.List(
            create_conv(size.channels << stage, CHANNELS, 1, rngs=rngs) for stage in (3, 2, 1, 0)
        )
        self.fine_projection = create_conv(CHANNELS, CHANNELS // 8, 1, rngs=rngs)
        self.medium_projection = create_conv(CHANNELS, CHANNELS // 4, 1, rngs=rngs)

    def __call__(self, images: Float[Array, "b h w 3"]) -> ImageFeatures:
        if any(length % SIZE_MULTIPLE for length in images.shape[1:3]):
            raise InputError(
                f"SAM 2.1's input size is {images.shape[1:3]}. Use multiples of {SIZE_MULTIPLE}."
            )
        layers = self.trunk(images)
        fine, medium, coarse, top = (layers[index] for index in self.trunk.stage_ends)
        upsampled_top = repeat(self.laterals[0](top), "b h w c -> b (h 2) (w 2) c")
        return ImageFeatures(
            _apply_composed(self.laterals[3], self.fine_projection, fine),
            _apply_composed(self.laterals[2], self.medium_projection, medium),
            self.laterals[1](coarse) + upsampled_top,
        )


def _apply_composed(first: nnx.Conv, second: nnx.Conv, x: Grid) -> Grid:
    """Returns `second(first(x))` for 1x1 convolutions, without the wide intermediate map."""
    assert first.bias is not None
    kernel = einsum_float32("ij,jk->ik", first.kernel[0, 0], second.kernel[0, 0])
    return einsum("bhwi,ik->bhwk", x, kernel) + second(first.bias[...][None, None, None])
