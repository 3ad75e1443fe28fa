"""Compiling a function of a module for repeated calls."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from flax import nnx

from mmc_jax.layers.computation import use_dtype


def compile_bound[T](
    function: Callable[..., T],
    module: nnx.Module,
    dtype: str = "float32",
    static_index: int | None = None,
) -> Callable[..., T]:
    """Binds `function` to `module`. Flattening it on every call would cost milliseconds.

    The argument of the result at `static_index` is a compile-time constant.
    """
    weights, structure = jax.tree.flatten(module)

    def call(leaves: list[jax.Array], *args: Any) -> T:
        with use_dtype(dtype):
            return function(jax.tree.unflatten(structure, leaves), *args)

    return partial(
        jax.jit(call, static_argnums=() if static_index is None else 1 + static_index), weights
    )


@jax.jit
def call_traced_once(module: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `module`. Modules and arguments with equal shapes share their trace and lowering."""
    return module(*arguments)
