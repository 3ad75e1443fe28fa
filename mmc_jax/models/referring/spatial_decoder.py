"""SOC's pixel decoder, which sees neither the text nor other frames."""

from itertools import pairwise

import jax
from flax import nnx
from jaxtyping import Array, Float

from mmc_jax.layers.dropout import DropoutKeys
from mmc_jax.layers.linear import create_conv, einsum
from mmc_jax.layers.normalization import GroupNorm
from mmc_jax.models.referring.architecture import ReferringArchitecture
from mmc_jax.models.referring.blocks import Text
from mmc_jax.models.referring.cross_modal_fpn import GROUP_COUNT, Clip
from mmc_jax.models.referring.extent import Extent, resize_nearest


class SpatialStage(nnx.Module):
    """Has the interface of `CrossModalStage`, with nothing to mix."""

    def __init__(self, in_channels: int, channels: int | None, *, rngs: nnx.Rngs) -> None:
        self.adapter = (
            None if channels is None else create_conv(in_channels, channels, 1, rngs=rngs)
        )

    def adapt(self, x: Clip) -> tuple[Clip, None]:
        return x if self.adapter is None else self.adapter(x), None

    def mix_frames(self, reduced: None, extent: Extent, dropout: DropoutKeys | None) -> None:
        return None

    def add_mixture(self, x: Clip, mixed: None, dropout: DropoutKeys | None) -> Clip:
        return x


class SpatialDecoder(nnx.Module):
    channels = 8

    def __init__(
        self, architecture: ReferringArchitecture, fine_channels: int, *, rngs: nnx.Rngs
    ) -> None:
        channels = architecture.channels
        widths = [max(channels >> step, 16) for step in range(5)]
        adapters = (
            (fine_channels, widths[3]),
            (channels, widths[2]),
            (channels, widths[1]),
            (channels, None),
        )
        self.stages = nnx.List(SpatialStage(*pair, rngs=rngs) for pair in adapters)
        self.convs = nnx.List(create_conv(*x, 3, rngs=rngs) for x in pairwise([channels, *widths]))
        self.norms = nnx.List(GroupNorm(width, GROUP_COUNT) for width in widths)
        self.output = create_conv(widths[-1], self.channels, 3, rngs=rngs)

    def __call__(
        self, levels: list[Clip], text: Text, extent: Extent, dropout: DropoutKeys | None
    ) -> Clip:
        """Returns the input of `output`."""
        x, merged_levels = levels[-1], [None, None, *levels[-2::-1]]
        for conv, norm, level in zip(self.convs, self.norms, merged_levels, strict=True):
            if level is not None:
                x = level + resize_nearest(x, (level.shape[1], level.shape[2]))
            x = jax.nn.relu(norm(conv(x)))
        return x

    def project_pixels(self, x: Clip, weights: Float[Array, "t d c"]) -> Float[Array, "t h w d"]:
        return einsum("thwc,tdc->thwd", self.output(x), weights)
