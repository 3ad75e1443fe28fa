"""Compiling a function of a module for repeated calls."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from flax import nnx


def compile_bound[T](function: Callable[..., T], module: nnx.Module) -> Callable[..., T]:
    """Binds `function` to `module`. Flattening it on every call would cost milliseconds."""
    weights, structure = jax.tree.flatten(module)

    def call(leaves: list[jax.Array], *args: Any) -> T:
        return function(jax.tree.unflatten(structure, leaves), *args)

    return partial(jax.jit(call), weights)
