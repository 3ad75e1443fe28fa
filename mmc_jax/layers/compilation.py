"""Compiling a function of a module for repeated calls."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from flax import nnx

from mmc_jax.layers.computation import run_block, use_dtype
from mmc_jax.layers.dropout import DropoutKeys
from mmc_jax.storage import get_compilation_cache_directory


def enable_compilation_cache() -> None:
    """Keeps compiled programs on disk, unless the caller has chosen a cache or runs a cluster."""
    if jax.config.jax_compilation_cache_dir is None and not jax.distributed.is_initialized():
        jax.config.update("jax_compilation_cache_dir", str(get_compilation_cache_directory()))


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


def call_block(module: Callable[..., Any], *arrays: Any, **options: DropoutKeys | None) -> Any:
    """Like `call_traced_once`, under `run_block`. An option is the module's `dropout`."""
    keys = {name: dropout and dropout.draw_keys() for name, dropout in options.items()}
    return run_block(_call_with_keys, module, arrays, keys)


@jax.jit
def _call_with_keys(module: Callable[..., Any], arrays: tuple, keys: dict[str, Any]) -> Any:
    return module(
        *arrays, **{name: None if x is None else DropoutKeys(x) for name, x in keys.items()}
    )
