"""Keeping a second run out of a workdir."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from mmc_jax.files import acquire_lock, create_conflict_error
from mmc_jax.processes import run_on_main_process
from mmc_jax.storage import is_remote

LOCK_FILENAME = ".lock"
RENEWAL_SECONDS = 5.0  # Cloud Storage allows one write per second to an object.
EXPIRY_RENEWALS = 4

type CheckOwnership = Callable[[], None]


@contextmanager
def lock_workdir(workdir: Path) -> Iterator[CheckOwnership]:
    """Yields a function that raises if another run has taken over. Process 0 holds the lock."""
    check_ownership: CheckOwnership = _do_nothing
    with ExitStack() as stack:

        def acquire() -> None:
            nonlocal check_ownership
            workdir.mkdir(parents=True, exist_ok=True)
            if is_remote(workdir):
                check_ownership = stack.enter_context(_hold_lease(workdir / LOCK_FILENAME))
            else:
                conflict = create_conflict_error(workdir, "--workdir")
                stack.enter_context(acquire_lock(workdir / LOCK_FILENAME, conflict))

        run_on_main_process(acquire)
        yield check_ownership


def _do_nothing() -> None:
    """An operating-system lock cannot be lost."""


@contextmanager
def _hold_lease(path: Path) -> Iterator[CheckOwnership]:
    """A bucket has no locks. The owner keeps rewriting `path`, so an unchanged one is abandoned."""
    owner, is_released = uuid.uuid4().hex, threading.Event()
    conflict = create_conflict_error(path.parent, "--workdir")

    def read_lease() -> str:
        return path.read_text() if path.exists() else ""

    def check_ownership() -> None:
        if not read_lease().startswith(owner):
            raise conflict

    def renew_lease() -> None:
        while not is_released.wait(RENEWAL_SECONDS):
            # A failed request is tried again. The training loop reports a lost lease.
            with suppress(Exception):
                check_ownership()
                path.write_text(f"{owner} {time.time()}")

    if previous := read_lease():
        time.sleep(EXPIRY_RENEWALS * RENEWAL_SECONDS)
        if read_lease() not in (previous, ""):
            raise conflict
    path.write_text(owner)
    time.sleep(RENEWAL_SECONDS / 2)  # Of two runs that start together, the later writer wins.
    check_ownership()
    thread = threading.Thread(target=renew_lease, daemon=True)
    thread.start()
    try:
        yield check_ownership
    finally:
        is_released.set()
        thread.join()
        if read_lease().startswith(owner):
            path.unlink()
