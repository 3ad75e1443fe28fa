"""The forms in which the Python interface accepts a video."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from mmc_jax.media.images import check_image_array, read_image
from mmc_jax.media.supports import ImageSource, PathLike
from mmc_jax.prefetch import prefetch

type VideoLike = PathLike | np.ndarray | Iterable[ImageSource]


class FrameSource:
    """Iterates over validated uint8 RGB frames."""

    def __init__(self, video: VideoLike) -> None:
        self.count: int | None = None
        self.is_reiterable = True  # A path, array or list. Any other iterable may be a camera.
        if isinstance(video, str | os.PathLike):
            from mmc_jax.media.video import Video  # Arrays are segmented without PyAV.

            opened = Video(Path(video).expanduser())
            self.count = opened.frame_count
            self._iterate: Callable[[], Iterator[np.ndarray]] = lambda: prefetch(
                frame.pixels for frame in opened
            )
            return
        frames = np.asarray(video)[None] if getattr(video, "ndim", None) == 3 else video
        if isinstance(frames, Sequence | np.ndarray):
            self.count = len(frames)
        else:
            self.is_reiterable = False
        self._iterate = lambda: (_read_frame(*pair) for pair in enumerate(frames))

    def __iter__(self) -> Iterator[np.ndarray]:
        return self._iterate()


def _read_frame(index: int, frame: ImageSource) -> np.ndarray:
    if isinstance(frame, str | os.PathLike):
        return read_image(Path(frame))
    return check_image_array(frame, f"Frame {index} of the video")
