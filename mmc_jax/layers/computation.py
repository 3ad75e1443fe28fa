"""How layers are traced: their precision, their platform and what their gradients store."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import jax

from mmc_jax.errors import check_choice

DTYPES = ("float32", "bfloat16")

# These contexts are part of the key of JAX's tracing caches.
_dtype = jax.make_user_context("float32")
_platform = jax.make_user_context(None)
_rematerializes = jax.make_user_context(False)


def use_dtype(dtype: str) -> AbstractContextManager[None]:
    """Sets the operand type of matrix products and convolutions.

    Weights, activations, statistics, coordinates and resizes are float32 under either setting.
    """
    check_choice("dtype", dtype, DTYPES)
    return _dtype(dtype)


def get_dtype() -> str:
    return _dtype.value


def use_platform(platform: str) -> AbstractContextManager[None]:
    """Selects the formulations of another platform, to lower for it or to test them."""
    return _platform(platform)


def is_cpu() -> bool:
    return (_platform.value or jax.default_backend()) == "cpu"


def use_rematerialization(is_enabled: bool) -> AbstractContextManager[None]:
    return _rematerializes(is_enabled)


def run_block[T](function: Callable[..., T], *arrays: Any) -> T:
    """Calls `function`. Under `use_rematerialization`, its gradient stores only `arrays`."""
    # A new closure keeps jax.checkpoint from hashing a module, and from reusing a stale trace.
    return (jax.checkpoint(lambda *x: function(*x)) if _rematerializes.value else function)(*arrays)
