"""The 2D head that turns the finest level into background and foreground logits."""

import jax
from flax import nnx
from jaxtyping import Array, Float

from mmc_jax.layers.linear import create_conv
from mmc_jax.layers.resize import resize


class SegmentationHead(nnx.Module):
    """Two convolutions, an upsampling by 2, and two more convolutions.

    With `square_upsampling` the upsampled size is (2w, 2w) instead of (2h, 2w). HSNet's code
    does this, so its checkpoints need it.
    """

    def __init__(
        self, in_channels: int, hidden_channels: int, square_upsampling: bool, *, rngs: nnx.Rngs
    ) -> None:
        self.square_upsampling = square_upsampling
        self.conv1 = create_conv(in_channels, in_channels, 3, rngs=rngs)
        self.conv2 = create_conv(in_channels, hidden_channels, 3, rngs=rngs)
        self.conv3 = create_conv(hidden_channels, hidden_channels, 3, rngs=rngs)
        self.conv4 = create_conv(hidden_channels, 2, 3, rngs=rngs)

    def __call__(self, x: Float[Array, "... h w c"]) -> Float[Array, "... height width 2"]:
        height, width = x.shape[-3:-1]
        x = jax.nn.relu(self.conv2(jax.nn.relu(self.conv1(x))))
        x = resize(
            x, (2 * (width if self.square_upsampling else height), 2 * width), "align_corners"
        )
        return self.conv4(jax.nn.relu(self.conv3(x)))
