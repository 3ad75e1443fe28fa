"""Converting a decoded video frame to the pixels that a player shows."""

from functools import cache

import av
import numpy as np
from PIL import Image, ImageFilter

PQ, HLG = 16, 18  # Transfer characteristics, as ITU-T H.273 numbers them.
REFERENCE_WHITE = 203  # In cd/m2, from ITU-R BT.2408.
TABLE_LENGTH = 52  # Every fifth 8-bit level.
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)


def convert_frame(frame: av.VideoFrame) -> np.ndarray:
    """Returns uint8 RGB, tone-mapped, rotated and mirrored."""
    pixels = frame.to_ndarray(format="rgb24")
    if frame.color_trc in (PQ, HLG):
        pixels = np.asarray(Image.fromarray(pixels).filter(_create_tone_mapping(frame.color_trc)))
    if (side_data := frame.side_data.get("DISPLAYMATRIX")) is not None:
        # A stored pixel (x, y) is shown at (a x + c y, b x + d y).
        a, b, _, c, d = np.frombuffer(memoryview(side_data), np.int32)[:5].tolist()
        if abs(b) > abs(a):
            pixels, a, d = pixels.swapaxes(0, 1), c, b
        pixels = pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
    return np.ascontiguousarray(pixels)


@cache
def _create_tone_mapping(transfer: int) -> ImageFilter.Color3DLUT:
    """Inverts BT.2100's encoding. FFmpeg's own mapping takes seconds, and makes white grey."""
    signal = np.indices([TABLE_LENGTH] * 3)[::-1].reshape(3, -1).T / (TABLE_LENGTH - 1)
    if transfer == PQ:
        root = signal ** (1 / 78.84375)
        ratio = np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)
        luminance = 10_000 * ratio ** (1 / 0.1593017578125)
    else:
        logarithmic = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        scene = np.where(signal <= 0.5, signal**2 / 3, logarithmic)
        luminance = 1000 * scene * (scene @ [0.2627, 0.678, 0.0593])[:, None] ** 0.2
    linear = np.maximum(luminance @ _BT2020_TO_BT709.T / REFERENCE_WHITE, 0)
    # Levels above half of white are compressed smoothly, so that highlights keep their detail.
    table = np.where(linear < 0.5, linear, 1 - 0.25 / np.maximum(linear, 0.5)) ** (1 / 2.2)
    return ImageFilter.Color3DLUT(TABLE_LENGTH, table.astype(np.float32))
