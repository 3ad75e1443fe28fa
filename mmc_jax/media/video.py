"""Streaming frames from a video file, a frame directory or one image."""

import copy
import math
import os
from collections.abc import Iterable, Iterator
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from mmc_jax.errors import InputError, check_minimum
from mmc_jax.media.images import IMAGE_SUFFIXES, list_images, read_image
from mmc_jax.media.video_file import DEFAULT_FRAME_RATE, LazyFrame, VideoFile

# Matroska rounds timestamps to this, and people round times to no less.
TIME_TOLERANCE = Fraction(1, 1000)
MAX_DECODED_GAP = 300  # In frames. Beyond it, seeking is faster.


class Frame(NamedTuple):
    name: str  # The file's stem, or the frame's index in a video file.
    pixels: np.ndarray  # uint8 RGB, as displayed.
    time: Fraction  # In seconds after the first frame of the whole video.
    source_index: int = 0  # In the whole video.


class Video:
    """An iterable of frames. Opening validates the path, and each iteration decodes lazily.

    It has the frames from `start` seconds until before `end`, at most `fps` of them per second.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        start: float = 0,
        end: float | None = None,
        fps: float | None = None,
    ) -> None:
        self.path = path = Path(path).expanduser()
        if not 0 <= start < (end if end is not None else math.inf):
            raise InputError(f"start is {start} and end is {end}. Use 0 <= start < end.")
        check_minimum("fps", 1 if fps is None else fps, 0.001)
        self.start, self.end, self.fps = start, end, fps
        self._extra_indices: frozenset[int] = frozenset()
        images = _list_frame_files(path)
        self._names, self._paths = list(images), list(images.values())
        self.file = None if images else VideoFile(path)
        self.source_frame_rate = self.file.frame_rate if self.file else DEFAULT_FRAME_RATE

    @property
    def frame_rate(self) -> Fraction:
        return min(
            self.source_frame_rate,
            Fraction(self.fps or self.source_frame_rate).limit_denominator(1001),
        )

    @property
    def frame_count(self) -> int | None:
        """An estimate, for progress bars."""
        count = self.file.frame_count if self.file else len(self._paths)
        end = min(count / self.source_frame_rate if count else math.inf, self.end or math.inf)
        return None if end == math.inf else max(round((end - self.start) * self.frame_rate), 1)

    def include_frames(self, indices: Iterable[int]) -> Self:
        """Returns a copy in which `fps` omits none of the frames with these source indices."""
        video = copy.copy(self)
        video._extra_indices = frozenset(indices)
        return video

    def __iter__(self) -> Iterator[Frame]:
        start, last_slot = Fraction(self.start) - TIME_TOLERANCE, -1
        for index, time, read_pixels in self._decode(max(start, Fraction(0))):
            if self.end is not None and time + TIME_TOLERANCE >= self.end:
                break
            if self.start and time < start:
                continue
            slot = math.floor((time - start) * self.fps) if self.fps else index
            if slot > last_slot or index in self._extra_indices:
                last_slot = slot
                yield self._create_frame(index, time, read_pixels())
        if last_slot < 0:
            raise InputError(
                f"{self.path} has no frame from {self.start} s to {self.end or 'its end'}. Choose "
                "another start."
            )

    def read_frames(self, keys: Iterable[int | str]) -> dict[int | str, Frame]:
        """Returns frames of the whole video by source index or name. Unknown keys are left out."""
        keys, frames = set(keys), {}
        indices = {name: index for index, name in enumerate(self._names)}
        if self.file:
            indices = {x: int(x) for x in keys if isinstance(x, str) and x.isdecimal()}
        requested = {key: indices.get(key, -1) if isinstance(key, str) else key for key in keys}
        for run in self._group_indices(sorted({i for i in requested.values() if i >= 0})):
            for index, time, read_pixels in self._decode(start_index=min(run)):
                if index in run:
                    frames[index] = self._create_frame(index, time, read_pixels())
                    if index == max(run):
                        break
        return {key: frames[index] for key, index in requested.items() if index in frames}

    def read_frame_at(self, seconds: float) -> Frame:
        """Returns the first frame of the whole video that is not before `seconds`."""
        return next(iter(Video(self.path, seconds)))

    def _group_indices(self, indices: list[int]) -> list[set[int]]:
        """Each group is decoded in one pass, after a seek."""
        max_gap = MAX_DECODED_GAP if self.file and self.file.can_seek else math.inf
        gaps = np.flatnonzero(np.diff(indices) > max_gap)
        return [set(x.tolist()) for x in np.split(np.array(indices), gaps + 1) if len(x)]

    def _decode(self, start: Fraction = Fraction(0), start_index: int = 0) -> Iterator[LazyFrame]:
        if self.file:
            return self.file.decode(start, start_index)
        return (
            (i, i / DEFAULT_FRAME_RATE, partial(read_image, x)) for i, x in enumerate(self._paths)
        )

    def _create_frame(self, index: int, time: Fraction, pixels: np.ndarray) -> Frame:
        return Frame(f"{index:05d}" if self.file else self._names[index], pixels, time, index)


def _list_frame_files(path: Path) -> dict[str, Path]:
    """Returns none for a video file."""
    if not path.exists():
        raise InputError(f"The video {path} does not exist. Check the path.")
    if not path.is_dir():
        return {path.stem: path} if path.suffix.lower() in IMAGE_SUFFIXES - {".gif"} else {}
    if not (images := list_images(path)):
        raise InputError(
            f"The directory {path} has no image files ({', '.join(sorted(IMAGE_SUFFIXES))}). Pass "
            "the directory that directly holds the frames."
        )
    return images
