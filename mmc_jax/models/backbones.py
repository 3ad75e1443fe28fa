"""Frozen image backbones. Each returns its taps as three levels, coarsest first."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from flax import nnx
from jaxtyping import Array, Float

from mmc_jax.layers import linear
from mmc_jax.layers.compilation import call_traced_once

type ConvFactory = Callable[..., Any]  # With the arguments of `create_conv`.
type Images = Float[Array, "b h w 3"]
type FeatureMap = Float[Array, "b h w c"]
type Levels = list[list[FeatureMap]]  # Within a level, the shallowest tap is first.

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class Bottleneck(nnx.Module):
    """A ResNet block. Each convolution includes its batch normalisation."""

    def __init__(
        self, in_channels: int, width: int, stride: int, create_conv: ConvFactory, *, rngs: nnx.Rngs
    ) -> None:
        self.conv1 = create_conv(in_channels, width, 1, rngs=rngs)
        self.conv2 = create_conv(width, width, 3, stride, rngs=rngs)
        self.conv3 = create_conv(width, 4 * width, 1, rngs=rngs)
        self.downsample = (
            None
            if in_channels == 4 * width
            else create_conv(in_channels, 4 * width, 1, stride, rngs=rngs)
        )

    def __call__(self, x: FeatureMap) -> FeatureMap:
        """Returns the residual sum before the final ReLU."""
        shortcut = x if self.downsample is None else self.downsample(x)
        return shortcut + self.conv3(jax.nn.relu(self.conv2(jax.nn.relu(self.conv1(x)))))


class ResNet(nnx.Module):
    def __init__(
        self,
        depths: tuple[int, ...],
        width: int = 64,
        max_pool: bool = True,
        *,
        create_conv: ConvFactory = linear.create_conv,
        rngs: nnx.Rngs,
    ) -> None:
        self.tap_counts = depths[:0:-1]
        self.max_pool = max_pool
        self.conv1 = create_conv(3, width, 7, 2, rngs=rngs)
        stages, in_channels = [], width
        for stage_index, depth in enumerate(depths):
            blocks = []
            for block_index in range(depth):
                stride = 2 if stage_index > 0 and block_index == 0 else 1
                blocks.append(
                    Bottleneck(in_channels, width << stage_index, stride, create_conv, rngs=rngs)
                )
                in_channels = 4 * width << stage_index
            stages.append(nnx.List(blocks))
        self.stages = nnx.List(stages)

    def __call__(self, images: Images) -> Levels:
        return self.compute_stages(images)[:0:-1]

    def compute_stages(self, images: Images) -> Levels:
        """Returns every block's output before its ReLU, finest stage first."""
        x = jax.nn.relu(self.conv1(images))
        if self.max_pool:
            x = nnx.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
        levels: Levels = []
        for stage in self.stages:
            levels.append([])
            for block in stage:
                levels[-1].append(call_traced_once(block, x))
                x = jax.nn.relu(levels[-1][-1])
        return levels

    def get_grid_lengths(self, image_length: int) -> list[int]:
        strides = (32, 16, 8) if self.max_pool else (16, 8, 4)
        return [-(-image_length // stride) for stride in strides]


class Vgg16(nnx.Module):
    tap_counts = (1, 3, 3)

    def __init__(self, *, rngs: nnx.Rngs) -> None:
        stages, in_channels = [], 3
        for depth, channels in ((2, 64), (2, 128), (3, 256), (3, 512), (3, 512)):
            input_widths = [in_channels] + [channels] * (depth - 1)
            stages.append(
                nnx.List(linear.create_conv(c, channels, 3, rngs=rngs) for c in input_widths)
            )
            in_channels = channels
        self.stages = nnx.List(stages)

    def __call__(self, images: Images) -> Levels:
        x = images
        levels: Levels = []
        for stage in self.stages:
            levels.append([])
            for conv in stage:
                levels[-1].append(conv(x))
                x = jax.nn.relu(levels[-1][-1])
            x = nnx.max_pool(x, (2, 2), (2, 2))
        return [[x], levels[4], levels[3]]

    def get_grid_lengths(self, image_length: int) -> list[int]:
        return [image_length // stride for stride in (32, 16, 8)]


BACKBONES: dict[str, Callable[..., ResNet | Vgg16]] = {
    "resnet50": partial(ResNet, (3, 4, 6, 3)),
    "resnet101": partial(ResNet, (3, 4, 23, 3)),
    "vgg16": Vgg16,
    # For generated videos: it has no pretrained weights, and its strides are 16, 8 and 4.
    "resnet_tiny": partial(ResNet, (1, 2, 1, 1), width=16, max_pool=False),
}
