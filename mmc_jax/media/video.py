"""Streaming frames from a video file, a frame directory or one image."""

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from mmc_jax.errors import InputError
from mmc_jax.media.images import IMAGE_SUFFIXES, check_frame_size, list_images, read_image

IMAGE_FRAME_RATE = Fraction(10)  # Image files have no timing of their own.


class Frame(NamedTuple):
    name: str  # The file's stem, or the frame's index in a video file.
    pixels: np.ndarray  # uint8 RGB, as displayed.
    time: Fraction  # In seconds.


class Video:
    """An iterable of frames. Opening validates the path, and each iteration decodes lazily."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.frame_count: int | None  # From a video's header, so it is an estimate.
        self._images: dict[str, Path] = {}
        if not path.exists():
            raise InputError(f"The video {path} does not exist. Check the path.")
        if path.is_dir():
            self._images = list_images(path)
            if not self._images:
                raise InputError(
                    f"The directory {path} has no image files ({', '.join(sorted(IMAGE_SUFFIXES))})"
                    ". Pass the directory that directly holds the frames."
                )
        elif path.suffix.lower() in IMAGE_SUFFIXES - {".gif"}:
            self._images = {path.stem: path}

        if self._images:
            self.frame_count, self.frame_rate = len(self._images), IMAGE_FRAME_RATE
            return
        with self._open_container() as container:
            stream = container.streams.video[0]
            self.frame_count = stream.frames or None
            rate = stream.average_rate or stream.guessed_rate or IMAGE_FRAME_RATE
            self.frame_rate = Fraction(rate.numerator, rate.denominator)

    def __iter__(self) -> Iterator[Frame]:
        if not self._images:
            yield from self._decode_frames()
        for index, (name, path) in enumerate(self._images.items()):
            yield Frame(name, read_image(path), index / self.frame_rate)

    def _open_container(self) -> av.container.InputContainer:
        try:
            # FFmpeg would read the part of a relative path before a colon as a protocol.
            container = av.open(str(self.path.absolute()))
        except av.FFmpegError as error:
            raise InputError(
                f"Cannot open {self.path} as a video: {error.strerror}. Pass a complete video "
                "file, an image or a directory of frames."
            ) from error
        if not container.streams.video:
            container.close()
            raise InputError(f"{self.path} has no video stream. Pass a video file.")
        return container

    def _decode_frames(self) -> Iterator[Frame]:
        index = 0
        with self._open_container() as container:
            try:
                for frame in container.decode(video=0):
                    check_frame_size(frame.height, frame.width, self.path)
                    pixels = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
                    if frame.pts is None or not frame.time_base:
                        time = index / self.frame_rate
                    else:
                        time = Fraction(frame.pts) * frame.time_base
                    yield Frame(f"{index:05d}", np.ascontiguousarray(pixels), time)
                    index += 1
            except av.FFmpegError as error:
                raise InputError(
                    f"{self.path} is damaged after {index} frames: {error.strerror}. Copy or "
                    "export it again."
                ) from error
        if index == 0:
            raise InputError(f"{self.path} has no decodable frames. Copy or export it again.")
