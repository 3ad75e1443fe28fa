"""Timing one workload."""

import resource
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from mmc_jax.layers.computation import is_cpu, use_dtype
from mmc_jax.layers.linear import einsum


class Workload(NamedTuple):
    run: Callable[[], Any]
    unit: str  # Such as "frame".
    unit_count: int  # In one run.
    flops_per_unit: int | None


class Measurement(NamedTuple):
    unit: str
    compile_seconds: float  # What the first run takes beyond a later one, tracing included.
    seconds_per_unit: float
    cpu_seconds_per_unit: float  # Summed over the host's cores.
    peak_memory_bytes: int
    flops_per_second: float | None


def time_call(function: Callable[[], Any]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(function())
    return time.perf_counter() - start


def measure(workload: Workload, min_seconds: float, trace_directory: Path | None) -> Measurement:
    """Returns the median of at least `min_seconds` of runs. Peak memory is the process's."""
    first_seconds, cpu_start = time_call(workload.run), time.process_time()
    durations = [time_call(workload.run)]
    while sum(durations) < min_seconds:
        durations.append(time_call(workload.run))
    cpu_seconds, seconds = time.process_time() - cpu_start, statistics.median(durations)
    peak_memory_bytes = _get_peak_memory_bytes()
    if trace_directory:  # In a run of its own, because tracing slows it.
        with jax.profiler.trace(trace_directory):
            time_call(workload.run)
    flops, count = workload.flops_per_unit, workload.unit_count
    return Measurement(
        workload.unit,
        max(first_seconds - seconds, 0),
        seconds / count,
        cpu_seconds / len(durations) / count,
        peak_memory_bytes,
        flops and flops * count / seconds,
    )


def create_matrix_product(dtype: str) -> Workload:
    """A product that is large enough to run at one device's highest rate."""
    length = 2048 if is_cpu() else 8192
    matrix = jax.numpy.asarray(np.random.default_rng(0).normal(size=(length, length)), dtype)

    @jax.jit
    def multiply(x: jax.Array) -> jax.Array:
        with use_dtype(dtype):
            return einsum("ij,jk->ik", x, x)

    return Workload(lambda: multiply(matrix), "product", 1, 2 * length**3)


def _get_peak_memory_bytes() -> int:
    if statistics := jax.local_devices()[0].memory_stats():
        return statistics["peak_bytes_in_use"]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else 1024 * peak
