"""Matrix products and convolutions. float32 has its full precision on every platform."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, ArrayLike

from mmc_jax.layers.computation import get_dtype, is_cpu
from mmc_jax.layers.cpu_convolution import convolve_on_cpu
from mmc_jax.layers.initializers import (
    create_uniform_initializer,
    initialize_xavier,
    initialize_zeros,
)

# JAX's default float32 product is bfloat16 on TPU and TF32 on recent GPUs.
PRECISION = jax.lax.Precision.HIGHEST


def einsum_float32(subscripts: str, *operands: ArrayLike) -> Array:
    """For statistics, coordinates and resizes, which ignore `use_dtype`."""
    return jnp.einsum(subscripts, *operands, precision=PRECISION)


def einsum(subscripts: str, left: ArrayLike, right: ArrayLike) -> Array:
    """Multiplies in the type set by `use_dtype`, and returns float32."""
    return jnp.einsum(subscripts, *_cast(left, right), **_get_product_options())


def convolve(
    x: Array, kernel: Array, strides: tuple[int, ...], padding: Any, **options: Any
) -> Array:
    """A 2D, channels-last `jax.lax.conv_general_dilated` in the type set by `use_dtype`."""
    if (
        is_cpu()
        and get_dtype() == "float32"
        and (kernel.shape[2], *strides) == (x.shape[-1], 1, 1)
        and list(padding) == [((length - 1) / 2,) * 2 for length in kernel.shape[:2]]
    ):
        return convolve_on_cpu(x, kernel)
    # JAX cannot differentiate a convolution whose output type differs from its operands'.
    return jax.lax.conv_general_dilated(
        *_cast(x, kernel),
        strides,
        padding,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=options.get("feature_group_count", 1),
        precision=_get_product_options()["precision"],
    ).astype(jnp.float32)


def _multiply(x: Array, kernel: Array, dimension_numbers: Any, **_: Any) -> Array:
    return jax.lax.dot_general(*_cast(x, kernel), dimension_numbers, **_get_product_options())


def _cast(left: ArrayLike, right: ArrayLike) -> tuple[Array, Array]:
    return jnp.asarray(left, get_dtype()), jnp.asarray(right, get_dtype())


def _get_product_options() -> dict[str, Any]:
    precision = PRECISION if get_dtype() == "float32" else None
    return {"precision": precision, "preferred_element_type": jnp.float32}


def create_conv(
    in_channels: int,
    out_channels: int,
    kernel_size: int,
    stride: int = 1,
    *,
    padded: bool = True,
    group_count: int = 1,
    use_bias: bool = True,
    rngs: nnx.Rngs,
) -> nnx.Conv:
    """Returns a 2D convolution with PyTorch's padding and initialisation."""
    initialize = create_uniform_initializer(in_channels // group_count * kernel_size**2)
    return nnx.Conv(
        in_channels,
        out_channels,
        (kernel_size, kernel_size),
        strides=stride,
        padding=kernel_size // 2 if padded else 0,  # "SAME" is asymmetric when stride > 1.
        feature_group_count=group_count,
        use_bias=use_bias,
        conv_general_dilated=convolve,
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
        dot_general=_multiply,
        kernel_init=initialize_xavier,
        bias_init=initialize_zeros,
        rngs=rngs,
    )


def create_embedding(*shape: int, rngs: nnx.Rngs) -> nnx.Param:
    return nnx.Param(initialize_xavier(rngs.params(), shape))
