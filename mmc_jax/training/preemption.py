"""Noticing SIGTERM, at the same step on every process."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import jax
from jax.experimental import multihost_utils


@contextmanager
def watch_for_preemption() -> Iterator[Callable[[int], bool]]:
    """Yields a function that says whether to stop. Every process must call it at every step."""
    if jax.distributed.is_initialized():
        yield multihost_utils.reached_preemption_sync_point
        return
    is_requested = threading.Event()
    previous_handler = signal.signal(signal.SIGTERM, lambda *_: is_requested.set())
    try:
        yield lambda _: is_requested.is_set()
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
