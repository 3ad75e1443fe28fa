"""Decoding a video file from any time on, with each frame's index in the whole file."""

from bisect import bisect_left, insort
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial
from pathlib import Path

import av
import numpy as np

from mmc_jax.errors import IncompleteResult, InputError
from mmc_jax.media.display import convert_frame
from mmc_jax.media.images import check_frame_size

DEFAULT_FRAME_RATE = Fraction(10)  # For files that have no timing of their own.
# These formats state their duration and index their keyframes.
INDEXED_FORMATS = ("mov", "matroska")
# These codecs have exactly one frame per packet.
COUNTABLE_CODECS = ("h264", "hevc", "av1", "vp9", "prores", "mjpeg", "dnxhd")
MAX_REORDERED_FRAMES = 16  # That follow a keyframe in the file, but precede it on the screen.
MAX_MISSING_SECONDS = 0.25  # Muxers round the duration, or leave out the last packet's.

# A frame's index, its seconds after the first frame, and a function that returns its pixels.
type LazyFrame = tuple[int, Fraction, Callable[[], np.ndarray]]


class VideoFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        with self._open_container() as container:
            stream = container.streams.video[0]
            self.frame_count = stream.frames or None  # From the header, so it is an estimate.
            rate = stream.average_rate or stream.guessed_rate or DEFAULT_FRAME_RATE
            self.frame_rate = Fraction(rate.numerator, rate.denominator)
            aspect = stream.sample_aspect_ratio or Fraction(1)
            self.pixel_aspect_ratio = Fraction(aspect.numerator, aspect.denominator)
            self.stored_width = stream.codec_context.width
            self._is_indexed = container.format.name.startswith(INDEXED_FORMATS)
            self.can_seek = (
                self._is_indexed and stream.codec_context.codec.canonical_name in COUNTABLE_CODECS
            )

    def decode(self, start: Fraction = Fraction(0), start_index: int = 0) -> Iterator[LazyFrame]:
        """Frames before `start` seconds, or before `start_index`, may be left out."""
        index, time, count = 0, Fraction(0), 0
        with self._open_container() as container:
            try:
                seeks = self.can_seek and (start or start_index)
                earlier_times = self._seek(container, start, start_index) if seeks else []
                first_time = earlier_times[0] if earlier_times else None
                for frame in self._decode_whole_frames(container):
                    check_frame_size(frame.height, frame.width, self.path)
                    time = index / self.frame_rate
                    if frame.pts is not None and frame.time_base:
                        timestamp = _convert_timestamp(frame.pts, frame)
                        if not count:
                            index = bisect_left(earlier_times, timestamp)
                        first_time = timestamp if first_time is None else first_time
                        time = timestamp - first_time
                    yield index, time, partial(convert_frame, frame)
                    index, count = index + 1, count + 1
            except (av.FFmpegError, EOFError) as error:
                raise (IncompleteResult if count else InputError)(
                    f"{self.path} is damaged after {index} frames, at {float(time):.2f} s: "
                    f"{getattr(error, 'strerror', error)}. Copy or export it again."
                ) from error
        if not count:
            raise InputError(f"{self.path} has no decodable frames. Copy or export it again.")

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

    def _seek(
        self, container: av.container.InputContainer, start: Fraction, start_index: int
    ) -> list[Fraction]:
        """Moves to a keyframe before the start. Returns the times of at least the frames before it.

        They are read from the packets, which is hundreds of times as fast as decoding.
        """
        times: list[Fraction] = []
        keyframes = []
        with self._open_container() as counted:
            for packet in counted.demux(video=0):
                if packet.pts is None or packet.is_discard:
                    continue
                insort(times, time := _convert_timestamp(packet.pts, packet))
                if packet.is_keyframe:
                    if time - times[0] > start and len(times) + MAX_REORDERED_FRAMES > start_index:
                        break
                    keyframes.append(packet.pts)
        if len(keyframes) > 1:
            container.seek(keyframes[-1], stream=container.streams.video[0])
        return times

    def _decode_whole_frames(
        self, container: av.container.InputContainer
    ) -> Iterator[av.VideoFrame]:
        """Raises `EOFError` for a truncated file, which FFmpeg only logs."""
        stream, end = container.streams.video[0], Fraction(0)
        try:
            for packet in container.demux():
                if packet.pts is not None and packet.size:
                    end = max(end, _convert_timestamp(packet.pts + (packet.duration or 0), packet))
                if packet.stream is stream and packet.size:
                    # A transport stream marks lost packets, from which its decoder recovers.
                    if packet.is_corrupt and container.format.name != "mpegts":
                        raise EOFError("a frame is incomplete")
                    yield from stream.decode(packet)
        except (av.FFmpegError, EOFError):
            yield from stream.decode(None)  # The frames that the decoder holds for reordering.
            raise
        yield from stream.decode(None)
        duration = (container.duration or 0) / av.time_base
        if self._is_indexed and duration - end > MAX_MISSING_SECONDS + 1 / self.frame_rate:
            raise EOFError(f"the file ends before its stated duration of {duration:.2f} s")


def _convert_timestamp(timestamp: int, owner: av.Packet | av.VideoFrame) -> Fraction:
    assert owner.time_base
    return Fraction(timestamp * owner.time_base.numerator, owner.time_base.denominator)
