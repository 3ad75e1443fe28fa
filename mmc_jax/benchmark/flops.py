"""Counting the floating-point operations of matrix products and convolutions."""

import math
from collections.abc import Callable
from typing import Any

import jax
from jax.extend import core

from mmc_jax.layers.computation import use_platform


def count_flops(function: Callable[..., Any], *arguments: Any) -> int:
    """Counts the dense model that an accelerator runs. A CPU skips part of that work."""
    with use_platform("tpu"):
        return _count_program(jax.make_jaxpr(function)(*arguments).jaxpr)


def _count_program(jaxpr: core.Jaxpr) -> int:
    # XLA's own cost analysis counts a loop once, and a library call not at all.
    return sum(map(_count_equation, jaxpr.eqns))


def _count_equation(equation: Any) -> int:
    if equation.primitive.name not in ("dot_general", "conv_general_dilated"):
        inner_count = sum(map(_count_program, core.jaxprs_in_params(equation.params)))
        return equation.params.get("length", 1) * inner_count
    shape, dimensions = equation.invars[1].aval.shape, equation.params["dimension_numbers"]
    if equation.primitive.name == "dot_general":
        term_count = math.prod(shape[axis] for axis in dimensions[0][1])
    else:
        term_count = math.prod(shape[axis] for axis in dimensions.rhs_spec[1:])
    # The gradient of a strided convolution reads an input that is dilated with zeros.
    dilation = math.prod(equation.params.get("lhs_dilation", ()))
    return 2 * equation.outvars[0].aval.size * term_count // dilation
