"""ResNet-50 with trainable convolutions and frozen batch normalisation."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from mmc_jax.layers.dropout import DropoutKeys
from mmc_jax.layers.linear import convolve, create_embedding
from mmc_jax.layers.normalization import EPSILON
from mmc_jax.models.backbones import ResNet


class NormalizedConv(nnx.Module):
    """The normalisation is folded at each call, so that the optimiser sees PyTorch's kernel."""

    def __init__(
        self, in_channels: int, channels: int, size: int, stride: int = 1, *, rngs: nnx.Rngs
    ) -> None:
        self.stride = stride
        self.kernel = create_embedding(size, size, in_channels, channels, rngs=rngs)
        names = "weight", "bias", "running_mean", "running_var"
        self.frozen_norm = nnx.Dict({name: nnx.Param(jnp.ones(channels)) for name in names})

    def __call__(self, x: Array) -> Array:
        norm = {name: variable[...] for name, variable in self.frozen_norm.items()}
        scale = norm["weight"] * jax.lax.rsqrt(norm["running_var"] + EPSILON)
        padding = [(len(self.kernel) // 2,) * 2] * 2
        y = convolve(x, self.kernel[...], (self.stride,) * 2, padding)
        return y * scale + (norm["bias"] - norm["running_mean"] * scale)


class TrainableResNet(nnx.Module):
    mixes_frames = False
    widths = (256, 512, 1024, 2048)

    def __init__(self, *, rngs: nnx.Rngs) -> None:
        self.resnet = ResNet((3, 4, 6, 3), create_conv=NormalizedConv, rngs=rngs)

    def __call__(self, frames: Array, dropout: DropoutKeys | None = None) -> list[Array]:
        """Returns the maps at strides 4, 8, 16 and 32."""
        return [jax.nn.relu(stage[-1]) for stage in self.resnet.compute_stages(frames)]
