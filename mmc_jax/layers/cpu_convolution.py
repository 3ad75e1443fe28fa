"""Float32 convolutions with stride 1 and unchanged size, in the forms that XLA runs best on CPU."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

type FeatureMap = Float[Array, "b h w c"]
type Kernel = Float[Array, "kh kw c d"]

# Below these sizes, Winograd's transforms cost more than the multiplications that they save.
MIN_WINOGRAD_CHANNELS = 64
MIN_WINOGRAD_CELLS = 400
TILE_ROWS = 4
# For the interpolation points 0, 1, -1, 2, -2 and infinity.
_INPUT_TRANSFORM = (
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
_KERNEL_TRANSFORM = (
    (1 / 4, 0, 0),
    (-1 / 6, -1 / 6, -1 / 6),
    (-1 / 6, 1 / 6, -1 / 6),
    (1 / 24, 1 / 12, 1 / 6),
    (1 / 24, -1 / 12, 1 / 6),
    (0, 0, 1),
)
_OUTPUT_TRANSFORM = (
    (1, 1, 1, 1, 1, 0),
    (0, 1, -1, 2, -2, 0),
    (0, 1, 1, 4, 4, 0),
    (0, 1, -1, 8, -8, 1),
)


def convolve_on_cpu(x: FeatureMap, kernel: Kernel) -> FeatureMap:
    """The kernel's sides are odd."""
    if (
        kernel.shape[:2] == (3, 3)
        and min(kernel.shape[2:]) >= MIN_WINOGRAD_CHANNELS
        and x.shape[1] * x.shape[2] >= MIN_WINOGRAD_CELLS
    ):
        return _convolve_winograd(x, kernel)
    return _convolve_directly(x, kernel)


def _convolve_winograd(x: FeatureMap, kernel: Kernel) -> FeatureMap:
    """Winograd's F(4, 3) along the rows: half the multiplications, at a relative error of 1e-6.

    Transforming the columns too would halve them again, but costs XLA more than it saves.
    """
    batch_size, height, width, channels = x.shape
    tile_count = -(-height // TILE_ROWS)
    padded = jnp.pad(x, ((0, 0), (1, TILE_ROWS * (tile_count + 1) - height - 1), (0, 0), (0, 0)))
    padded = jax.lax.optimization_barrier(padded)  # Or each slice would recompute `x`.
    tiles = padded.reshape(batch_size, tile_count + 1, TILE_ROWS, width, channels)
    offsets = (divmod(row, TILE_ROWS) for row in range(TILE_ROWS + 2))
    rows = _combine(_INPUT_TRANSFORM, [tiles[:, i : i + tile_count, row] for i, row in offsets])
    kernels = _combine(_KERNEL_TRANSFORM, jnp.split(kernel, 3))
    products = list(map(_convolve_directly, rows, kernels))
    outputs = jnp.stack(_combine(_OUTPUT_TRANSFORM, products), axis=2)
    return outputs.reshape(batch_size, TILE_ROWS * tile_count, width, -1)[:, :height]


def _combine(matrix: Sequence[Sequence[float]], arrays: list[Array]) -> list[Array]:
    terms = (
        [x if weight == 1 else weight * x for weight, x in zip(row, arrays, strict=True) if weight]
        for row in matrix
    )
    return [sum(others, first) for first, *others in terms]


def _convolve_padded(x: FeatureMap, kernel: Kernel, kernel_size: Sequence[int]) -> FeatureMap:
    padding = [(length // 2,) * 2 for length in kernel_size]
    layouts = "NHWC", "HWIO", "NHWC"
    return jax.lax.conv_general_dilated(x, kernel, (1, 1), padding, dimension_numbers=layouts)


@jax.custom_vjp
def _convolve_directly(x: FeatureMap, kernel: Kernel) -> FeatureMap:
    return _convolve_padded(x, kernel, kernel.shape[:2])


def _compute_gradients(operands: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    # JAX's own rule permutes the layouts. Inside a loop, XLA then uses a 10 times slower kernel.
    (x, kernel), barrier = operands, jax.lax.optimization_barrier
    inputs, weights = barrier((x.transpose(3, 1, 2, 0), cotangent.transpose(1, 2, 0, 3)))
    kernel_gradient = barrier(_convolve_padded(inputs, weights, kernel.shape[:2]))
    flipped = barrier(kernel[::-1, ::-1].swapaxes(2, 3))
    return _convolve_directly(cotangent, flipped), kernel_gradient.transpose(1, 2, 0, 3)


_convolve_directly.defvjp(lambda *inputs: (_convolve_directly(*inputs), inputs), _compute_gradients)
