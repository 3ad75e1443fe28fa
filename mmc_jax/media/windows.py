"""A sliding window over a stream of frames."""

from collections import deque
from collections.abc import Iterable, Iterator


def iterate_windows[T](frames: Iterable[T], length: int) -> Iterator[tuple[T, ...]]:
    """Yields each frame with the `length - 1` that follow it. The last frame repeats as needed."""
    window: deque[T] = deque()
    for frame in frames:
        window.append(frame)
        if len(window) == length:
            yield tuple(window)
            window.popleft()
    while window:
        yield (*window, *[window[-1]] * (length - len(window)))
        window.popleft()
