"""Running each measurement in a process of its own, which isolates its memory and compilation."""

import multiprocessing
import platform
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import jax

from mmc_jax.allocator import retain_freed_memory
from mmc_jax.benchmark import referring_workloads, workloads
from mmc_jax.benchmark.measurement import Measurement, Workload, create_matrix_product, measure

FEWSHOT_WORKLOADS: dict[str, Callable[[Any], Workload]] = {
    "inference": workloads.create_inference,
    "tracking": workloads.create_tracking,
    "training": workloads.create_training,
    "evaluation": workloads.create_evaluation,
}
REFERRING_WORKLOADS: dict[str, Callable[[Any], Workload]] = {
    "inference": referring_workloads.create_inference,
    "training": workloads.create_training,
    "evaluation": referring_workloads.create_evaluation,
}


def run_isolated[T](function: Callable[..., T], *arguments: Any) -> T:
    """The calling process must not have used a device, because a TPU admits only one."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, initializer=_initialize_process) as executor:
        return executor.submit(function, *arguments).result()


def describe_devices(dtype: str, min_seconds: float) -> dict[str, Any]:
    product = measure(create_matrix_product(dtype), min_seconds, None)
    return {
        "device_kind": jax.devices()[0].device_kind,
        "device_count": jax.device_count(),
        "host": f"{platform.machine()} with {multiprocessing.cpu_count()} cores",
        "jax_version": jax.__version__,
        "dtype": dtype,
        "matrix_flops_per_second": product.flops_per_second,
    }


def measure_work(
    work: str,
    settings: workloads.TrainingSettings,
    min_seconds: float,
    trace_directory: Path | None,
) -> Measurement:
    if work != "pipeline":
        table = (
            FEWSHOT_WORKLOADS if isinstance(settings, workloads.Settings) else REFERRING_WORKLOADS
        )
        return measure(table[work](settings), min_seconds, trace_directory)

    from mmc_jax.benchmark.input_pipeline import create_input_pipeline

    with tempfile.TemporaryDirectory(prefix="mmc-") as name:
        return measure(create_input_pipeline(settings, Path(name)), min_seconds, trace_directory)


def _initialize_process() -> None:
    retain_freed_memory(include_large_buffers=True)
    jax.config.update("jax_enable_compilation_cache", False)
