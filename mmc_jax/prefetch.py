"""Running an iterator ahead of its consumer."""

from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

_END: Any = object()


def prefetch[T](items: Iterable[T], depth: int = 2) -> Generator[T]:
    """Yields `items`, which a thread produces up to `depth` ahead. Errors keep their position."""
    iterator, executor = iter(items), ThreadPoolExecutor(1, "prefetch")
    try:
        pending = deque(executor.submit(next, iterator, _END) for _ in range(depth))
        while (item := pending.popleft().result()) is not _END:
            pending.append(executor.submit(next, iterator, _END))
            yield item
    finally:
        executor.shutdown(cancel_futures=True)


def read_ahead[T](items: Iterable[T]) -> Generator[T]:
    """Yields each item after the next one is produced, which overlaps asynchronous dispatch."""
    pending: deque[T] = deque()
    for item in items:
        pending.append(item)
        if len(pending) > 1:
            yield pending.popleft()
    yield from pending
