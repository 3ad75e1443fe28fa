"""X3D, the frozen video backbone of the dynamic stream. Batch normalisation is folded at load."""

from collections.abc import Callable
from functools import partial
from itertools import product

import jax
import jax.numpy as jnp
from einops import rearrange
from flax import nnx
from jaxtyping import Array, Float

from mmc_jax.layers.compilation import call_traced_once
from mmc_jax.layers.initializers import initialize_zeros
from mmc_jax.layers.linear import convolve, einsum

type Clips = Float[Array, "b t h w c"]

PIXEL_MEAN, PIXEL_STD = 0.45, 0.225


class Conv3d(nnx.Module):
    """The weights of a convolution that pads by half its kernel, and never strides in time."""

    def __init__(
        self, shape: tuple[int, ...], stride: int = 1, use_bias: bool = True, *, rngs: nnx.Rngs
    ) -> None:
        """`shape` is time, height, width, input and output channels. Depthwise has one input."""
        self.stride = stride
        self.kernel = nnx.Param(initialize_zeros(rngs.params(), shape))
        self.bias = nnx.Param(initialize_zeros(rngs.params(), shape[-1:])) if use_bias else None

    def __call__(self, x: Clips) -> Clips:
        kernel, stride = self.kernel[...], self.stride
        if kernel.shape[:3] == (1, 1, 1):
            y = einsum("bthwc,cd->bthwd", x[:, :, ::stride, ::stride], kernel[0, 0, 0])
        elif kernel.shape[3] == 1:
            y = _convolve_depthwise(x, kernel[:, :, :, 0], stride)
        else:
            frames = rearrange(x, "b t ... -> (b t) ...")
            y = convolve(frames, kernel[0], (stride, stride), [(1, 1), (1, 1)])
            y = y.reshape(*x.shape[:2], *y.shape[1:])
        return y if self.bias is None else y + self.bias[...]


def _convolve_depthwise(x: Clips, kernel: Float[Array, "kt kh kw c"], stride: int) -> Clips:
    """A sum of shifted clips, which XLA fuses into one loop. Its own 3D kernel is far slower."""
    lengths, strides = x.shape[1:4], (1, stride, stride)
    padded = jnp.pad(x, [(0, 0), *((n // 2, n // 2) for n in kernel.shape[:3]), (0, 0)])
    padded = jax.lax.optimization_barrier(padded)  # Or each shift would recompute `x`.

    def create_term(offsets: tuple[int, ...]) -> Array:
        limits = (len(x), *map(sum, zip(offsets, lengths, strict=True)), x.shape[-1])
        return jax.lax.slice(padded, (0, *offsets, 0), limits, (1, *strides, 1)) * kernel[offsets]

    first, *others = map(create_term, product(*map(range, kernel.shape[:3])))
    return sum(others, first)


class X3dBlock(nnx.Module):
    def __init__(
        self, in_channels: int, channels: int, stride: int, index: int, *, rngs: nnx.Rngs
    ) -> None:
        inner = int(2.25 * channels)
        squeezed = max(int(inner / 16 + 4) // 8 * 8, 8)
        squeezed += 8 * (squeezed < 0.9 * inner / 16)
        create_conv = partial(Conv3d, rngs=rngs)
        self.conv_a = create_conv((1, 1, 1, in_channels, inner))
        self.conv_b = create_conv((3, 3, 3, 1, inner), stride)
        self.conv_c = create_conv((1, 1, 1, inner, channels))
        self.squeeze = None if index % 2 else create_conv((1, 1, 1, inner, squeezed))
        self.excite = None if index % 2 else create_conv((1, 1, 1, squeezed, inner))
        # Only a shortcut that changes the channel count is normalised.
        shortcut = (1, 1, 1, in_channels, channels), stride, in_channels != channels
        self.shortcut = None if index else create_conv(*shortcut)

    def __call__(self, x: Clips) -> Clips:
        """Returns the residual sum before the final ReLU."""
        y = self.conv_b(jax.nn.relu(self.conv_a(x)))
        if self.squeeze is not None and self.excite is not None:
            cells = jax.lax.optimization_barrier(rearrange(y, "b t h w c -> b (t h w) c"))
            means = cells.mean(axis=1)[:, None, None, None]
            gates = jax.nn.sigmoid(self.excite(jax.nn.relu(self.squeeze(means))))
            y = cells.reshape(y.shape) * gates
        return self.conv_c(jax.nn.silu(y)) + (x if self.shortcut is None else self.shortcut(x))


class X3d(nnx.Module):
    def __init__(
        self, depths: tuple[int, ...], width: int = 24, first_stride: int = 2, *, rngs: nnx.Rngs
    ) -> None:
        self.tap_counts = depths[:0:-1]
        self.spatial_conv = Conv3d((1, 3, 3, 3, width), 2, use_bias=False, rngs=rngs)
        self.temporal_conv = Conv3d((5, 1, 1, 1, width), rngs=rngs)
        stages, in_channels = [], width
        for stage, depth in enumerate(depths):
            channels, stride = width << stage, 2 if stage else first_stride
            blocks = [X3dBlock(in_channels, channels, stride, 0, rngs=rngs)]
            blocks += (X3dBlock(channels, channels, 1, i, rngs=rngs) for i in range(1, depth))
            stages.append(nnx.List(blocks))
            in_channels = channels
        self.stages = nnx.List(stages)

    def __call__(self, clips: Clips) -> list[list[Clips]]:
        """Returns the stem's and each stage's outputs before ReLU, for normalised `clips`."""
        outputs = [[x := self.temporal_conv(self.spatial_conv(clips))]]
        for stage in self.stages:
            outputs.append([x := call_traced_once(block, jax.nn.relu(x)) for block in stage])
        return outputs


DYNAMIC_BACKBONES: dict[str, Callable[..., X3d]] = {
    "x3d_m": partial(X3d, (3, 5, 11, 7)),
    # For generated videos: it has no pretrained weights, and the strides of resnet_tiny.
    "x3d_tiny": partial(X3d, (1, 2, 1, 1), width=16, first_stride=1),
}
