"""Encoding frames and their masks as an H.264 video."""

from fractions import Fraction
from pathlib import Path
from typing import Self

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace

from mmc_jax.media.drawing import draw_masks
from mmc_jax.media.video import Frame
from mmc_jax.media.video_file import VideoFile

TIME_BASE = Fraction(1, 90_000)


class OverlayWriter:
    """Keeps the frames' timing. Every frame is scaled to the size of the first."""

    def __init__(self, path: Path, frame_rate: Fraction, source: VideoFile | None = None) -> None:
        """`source` gives the shape of the pixels."""
        self._source = source
        self._container = av.open(str(path.absolute()), "w", options={"movflags": "+faststart"})
        self._stream = self._container.add_stream(
            "libx264", frame_rate, options={"crf": "20", "preset": "veryfast"}
        )
        self._start_time: Fraction | None = None
        self._last_timestamp = -1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: type | None, *_: object) -> None:
        if exception_type is None:
            self._container.mux(self._stream.encode(None))
        self._container.close()

    def write(self, frame: Frame, ids: np.ndarray) -> None:
        pixels = draw_masks(frame.pixels, ids)
        # yuv420p, which browsers require, needs even sides.
        if any(padding := [length % 2 for length in ids.shape]):
            pixels = np.pad(pixels, ((0, padding[0]), (0, padding[1]), (0, 0)), mode="edge")
        context = self._stream.codec_context
        if self._start_time is None:
            self._start_time = frame.time
            context.height, context.width = pixels.shape[:2]
            if self._source and (aspect := self._source.pixel_aspect_ratio) != 1:
                is_rotated = ids.shape[1] != self._source.stored_width
                context.sample_aspect_ratio = 1 / aspect if is_rotated else aspect
            context.pix_fmt, context.time_base = "yuv420p", TIME_BASE
            context.colorspace, context.color_range = Colorspace.ITU709, ColorRange.MPEG

        converted = av.VideoFrame.from_ndarray(pixels, format="rgb24").reformat(
            context.width,
            context.height,
            "yuv420p",
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
        )
        timestamp = round((frame.time - self._start_time) / TIME_BASE)
        self._last_timestamp = max(timestamp, self._last_timestamp + 1)
        converted.pts, converted.time_base = self._last_timestamp, TIME_BASE
        self._container.mux(self._stream.encode(converted))
