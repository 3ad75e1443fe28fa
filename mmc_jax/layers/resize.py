"""Resizing with the sampling positions of `torch.nn.functional.interpolate`."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from mmc_jax.layers.linear import PRECISION, einsum_float32

type Size = tuple[int, int]  # Height, width.
type ResizeMethod = Literal["align_corners", "half_pixel", "nearest"]


class Interpolation(NamedTuple):
    """Output `i` is `x[lower[i]] * (1 - weight[i]) + x[upper[i]] * weight[i]`."""

    lower: np.ndarray
    upper: np.ndarray
    weight: np.ndarray


def compute_interpolation(in_length: int, out_length: int, method: ResizeMethod) -> Interpolation:
    # Positions are float32, as in PyTorch. Feature normalisation turns a support-mask weight of
    # 1e-5 into a whole cell, so float64 positions change the logits by about 1e-3.
    indices = np.arange(out_length, dtype=np.float32)
    scale = np.float32(in_length) / np.float32(out_length)
    if method == "align_corners":
        positions = np.float32(in_length - 1) / np.float32(max(out_length - 1, 1)) * indices
    elif method == "half_pixel":
        positions = np.maximum(scale * (indices + 0.5) - 0.5, 0)
    else:
        positions = np.floor(scale * indices)
    lower = np.minimum(positions.astype(np.int32), in_length - 1)
    weight = np.clip(positions - lower.astype(np.float32), 0, 1)
    return Interpolation(lower, np.minimum(lower + 1, in_length - 1), weight)


def create_resize_matrix(in_length: int, out_length: int, method: ResizeMethod) -> np.ndarray:
    """Returns the `(out_length, in_length)` matrix that resizes one axis."""
    lower, upper, weight = compute_interpolation(in_length, out_length, method)
    matrix = np.zeros((out_length, in_length), np.float32)
    matrix[np.arange(out_length), lower] = 1 - weight
    matrix[np.arange(out_length), upper] += weight
    return matrix


def resize(
    x: Float[Array, "... h w c"], size: Size, method: ResizeMethod
) -> Float[Array, "... height width c"]:
    """Resizes without antialiasing, as two matrix products."""
    rows = create_resize_matrix(x.shape[-3], size[0], method)
    columns = create_resize_matrix(x.shape[-2], size[1], method)
    return einsum_float32(
        "yh,...hxc->...yxc", rows, einsum_float32("xw,...hwc->...hxc", columns, x)
    )


def resize_bicubic(x: Float[Array, "h w c"], size: Size) -> Float[Array, "height width c"]:
    """Resizes with half-pixel centres and no antialiasing."""
    method = jax.image.ResizeMethod.CUBIC_PYTORCH
    return jax.image.resize(x, (*size, x.shape[-1]), method, antialias=False, precision=PRECISION)


def resize_planes(
    x: Float[Array, "... h w"],
    rows: Float[ArrayLike, "height h"],
    columns: Float[ArrayLike, "width w"],
) -> Float[Array, "... height width"]:
    """Applies resize matrices to the last two axes, which is faster for few channels."""
    return einsum_float32("...yw,xw->...yx", einsum_float32("yh,...hw->...yw", rows, x), columns)


def create_aligned_matrices(
    in_size: Sequence[int], out_size: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the arguments of `resize_planes` for `align_corners=True`."""
    return (
        create_resize_matrix(in_size[0], out_size[0], "align_corners"),
        create_resize_matrix(in_size[1], out_size[1], "align_corners"),
    )


def resize_on_host(x: np.ndarray, size: Size) -> np.ndarray:
    """Resizes the first two axes bilinearly, with half-pixel centres and no antialiasing.

    It reads only the sampled rows, and a new frame size compiles nothing.
    """
    for axis, length in enumerate(size):
        lower, upper, weight = compute_interpolation(x.shape[axis], length, "half_pixel")
        weight = weight.reshape(-1, *[1] * (x.ndim - axis - 1))
        x = x.take(lower, axis) * (1 - weight) + x.take(upper, axis) * weight
    return x
