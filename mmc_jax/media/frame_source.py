"""The forms in which the Python interface accepts a video."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from mmc_jax.errors import IncompleteResult
from mmc_jax.media.images import check_image_array, read_image
from mmc_jax.prefetch import prefetch

if TYPE_CHECKING:
    from mmc_jax.media.video import Video

type PathLike = str | os.PathLike[str]
type ImageSource = PathLike | np.ndarray | Image.Image
type VideoLike = PathLike | Video | np.ndarray | Iterable[ImageSource]


class FrameSource:
    """Iterates over validated uint8 RGB frames. A damaged file ends after its last whole frame."""

    def __init__(self, video: VideoLike) -> None:
        self.video: Video | None = None
        self._frames: Any = np.asarray(video)[None] if getattr(video, "ndim", None) == 3 else video
        self._damage: IncompleteResult | None = None
        if isinstance(video, str | os.PathLike):
            from mmc_jax.media import video as module  # Arrays are segmented without PyAV.

            self.video = module.Video(video)
        elif (loaded := sys.modules.get("mmc_jax.media.video")) and isinstance(video, loaded.Video):
            self.video = video
        # Any other iterable may be a camera.
        self.is_reiterable = bool(self.video) or isinstance(self._frames, Sequence | np.ndarray)

    @property
    def count(self) -> int | None:
        if self.video:
            return self.video.frame_count
        return len(self._frames) if self.is_reiterable else None

    def __iter__(self) -> Iterator[np.ndarray]:
        if not self.video:
            yield from (_read_frame(*pair) for pair in enumerate(self._frames))
            return
        try:
            yield from prefetch(frame.pixels for frame in self.video)
        except IncompleteResult as error:
            self._damage = error

    def check_complete(self) -> None:
        """Raises the error that ended an iteration early."""
        if self._damage:
            raise self._damage

    def read_frames(self, keys: Iterable[int | str]) -> dict[int | str, np.ndarray]:
        """Returns new arrays of frames, by index or name. Unknown keys are left out."""
        if self.video:
            return {key: frame.pixels for key, frame in self.video.read_frames(keys).items()}
        indices = {key: int(key) for key in keys if str(key).isdecimal()}
        count = self.count or 0
        return {
            key: _read_frame(i, self._frames[i]).copy() for key, i in indices.items() if i < count
        }


def _read_frame(index: int, frame: ImageSource) -> np.ndarray:
    if isinstance(frame, str | os.PathLike):
        return read_image(Path(frame))
    return check_image_array(frame, f"Frame {index} of the video")
