"""Dividing evaluation jobs among processes and their local devices."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from tqdm import tqdm

from mmc_jax.processes import gather_objects, is_main_process


def run_jobs[J, R](
    create_worker: Callable[[], Callable[[J], R]],
    jobs: Sequence[J],
    frame_counts: Sequence[int],
    describe_results: Callable[[list[R]], str] = lambda _: "",
    show_progress: bool = True,
) -> list[R]:
    """Returns every job's result on every process, in order. Only results are communicated.

    Each device runs consecutive jobs with about the same number of frames, in a worker of its own.
    """
    devices = sorted(jax.devices(), key=lambda device: device.process_index)
    starts = np.cumsum(frame_counts) - frame_counts
    owners = [devices[i] for i in starts * len(devices) // sum(frame_counts)]
    local_indices = [i for i, x in enumerate(owners) if x.process_index == jax.process_index()]
    results: dict[int, R] = {}
    is_cancelled = threading.Event()

    def run_device(device: jax.Device) -> None:
        try:
            with jax.default_device(device):
                run_job = create_worker()
                for index in local_indices:
                    if owners[index] == device and not is_cancelled.is_set():
                        results[index] = run_job(jobs[index])
                        progress.set_postfix_str(describe_results([*results.values()]), False)
                        progress.update(frame_counts[index])
        except BaseException:
            is_cancelled.set()
            raise

    total = sum(frame_counts[index] for index in local_indices)
    is_hidden = not (show_progress and is_main_process())
    used_devices = list(dict.fromkeys(owners[index] for index in local_indices))
    with (
        tqdm(desc="Evaluating", total=total, unit="frame", disable=is_hidden) as progress,
        ThreadPoolExecutor(len(devices)) as executor,
    ):
        futures = [executor.submit(run_device, device) for device in used_devices[1:]]
        if used_devices:  # In this thread, so that an interrupt takes effect at once.
            run_device(used_devices[0])
        for future in futures:
            future.result()
    merged = {index: x for part in gather_objects(results) for index, x in part.items()}
    return [merged[index] for index in range(len(jobs))]
