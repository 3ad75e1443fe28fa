"""The settings behind `--quality`."""

from typing import NamedTuple

from mmc_jax.layers.resize import Size

# A frame whose longer side is at most this multiple of the shorter one uses the square input.
MAX_SQUARE_ASPECT_RATIO = 1.4


class Quality(NamedTuple):
    wide_size: Size
    square_length: int  # It gives about as many pixels as `wide_size`.
    crop_length: int  # Of the square input for the crop around a single object.
    recent_slots: int  # Tracked frames in the memory, beside the prompted one.
    detection_interval: int  # In frames.

    def get_input_size(self, frame_size: Size) -> Size:
        """Frames are stretched to one of three shapes, which bounds the compiled programs."""
        if max(frame_size) <= MAX_SQUARE_ASPECT_RATIO * min(frame_size):
            return self.square_length, self.square_length
        return self.wide_size if frame_size[0] < frame_size[1] else self.wide_size[::-1]


QUALITIES = {
    "fast": Quality((384, 672), 512, 384, 2, 4),
    "default": Quality((512, 896), 672, 512, 2, 3),
    "accurate": Quality((640, 1152), 864, 640, 3, 2),
}
