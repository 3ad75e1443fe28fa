"""Matrix products and convolutions with full float32 precision on every platform."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

# JAX's default float32 product is bfloat16 on TPU and TF32 on recent GPUs.
PRECISION = jax.lax.Precision.HIGHEST


def einsum(subscripts: str, *operands: jax.typing.ArrayLike) -> Array:
    return jnp.einsum(subscripts, *operands, precision=PRECISION)


def create_conv(
    in_channels: int,
    out_channels: int,
    kernel_size: int,
    stride: int = 1,
    *,
    padded: bool = True,
    group_count: int = 1,
    rngs: nnx.Rngs,
) -> nnx.Conv:
    """Returns a biased 2D convolution with PyTorch's padding and initialisation."""
    bound = (in_channels // group_count * kernel_size**2) ** -0.5

    def initialize(
        key: Array, shape: tuple[int, ...], dtype: jax.typing.DTypeLike = jnp.float32
    ) -> Array:
        return jax.random.uniform(key, shape, dtype, -bound, bound)

    return nnx.Conv(
        in_channels,
        out_channels,
        (kernel_size, kernel_size),
        strides=stride,
        padding=kernel_size // 2 if padded else 0,  # "SAME" is asymmetric when stride > 1.
        feature_group_count=group_count,
        precision=PRECISION,
        kernel_init=initialize,
        bias_init=initialize,
        rngs=rngs,
    )


def apply_depthwise_conv(conv: nnx.Conv, x: Array) -> Array:
    """Returns `conv(x)` as a sum of shifted maps, which XLA fuses into one fast loop."""
    assert conv.bias is not None
    size, (height, width) = len(conv.kernel), x.shape[1:3]
    padded = jnp.pad(x, ((0, 0), (size // 2,) * 2, (size // 2,) * 2, (0, 0)))
    padded = jax.lax.optimization_barrier(padded)  # Or each shift would recompute `x`.
    terms = (
        padded[:, row : row + height, column : column + width] * conv.kernel[row, column, 0]
        for row in range(size)
        for column in range(size)
    )
    return sum(terms, conv.bias[...])


def create_linear(
    in_channels: int, out_channels: int, *, use_bias: bool = True, rngs: nnx.Rngs
) -> nnx.Linear:
    return nnx.Linear(
        in_channels,
        out_channels,
        use_bias=use_bias,
        precision=PRECISION,
        kernel_init=nnx.initializers.xavier_uniform(),
        rngs=rngs,
    )


def create_embedding(*shape: int, rngs: nnx.Rngs) -> nnx.Param:
    return nnx.Param(nnx.initializers.xavier_uniform()(rngs.params(), shape))
