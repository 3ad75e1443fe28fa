"""A differentiable loop whose number of iterations depends on the data."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

# Takes the total, the iteration's index, the parameters and the constants.
type AddTerm = Callable[[Array, Array, Any, Any], Array]


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def accumulate(
    add_term: AddTerm, total: Array, count: Array, parameters: Any, constants: Any
) -> Array:
    """Adds `count` terms to `total`. A term must not depend on `total`.

    `constants` get no gradient. The gradient computes each term again, so nothing is stored.
    """
    return jax.lax.fori_loop(0, count, lambda i, x: add_term(x, i, parameters, constants), total)


def _run_forward(add_term: AddTerm, total: Array, *inputs: Any) -> tuple[Array, tuple]:
    return accumulate(add_term, total, *inputs), inputs


def _run_backward(add_term: AddTerm, inputs: tuple, cotangent: Array) -> tuple:
    count, parameters, constants = inputs

    def add_gradients(index: Array, gradients: Any) -> Any:
        _, pull_back = jax.vjp(lambda x: add_term(cotangent, index, x, constants), parameters)
        return jax.tree.map(jnp.add, gradients, pull_back(cotangent)[0])

    zeros = jax.tree.map(jnp.zeros_like, parameters)
    return cotangent, None, jax.lax.fori_loop(0, count, add_gradients, zeros), None


accumulate.defvjp(_run_forward, _run_backward)
