"""Videos of flat discs, and stand-ins for the networks that segment them by colour.

They isolate the logic around the networks. Red discs are the class, and each has its own shade.
"""

import numpy as np

from mmc_jax.inference.tracking.sam import resize_map
from mmc_jax.models.sam2.image_encoder import ImageFeatures
from tests.support import create_disc

SIZE = (96, 160)
COLORS = {"first": (250, 0, 0), "second": (250, 120, 0), "blue": (0, 0, 250)}
ROWS = {"first": 20, "second": 72, "blue": 46}


def create_mask(name, time):
    return create_disc(SIZE, (ROWS[name], 20 + 2 * (time % 60)), 11)


def render(time, *names):
    frame = np.full((*SIZE, 3), 60, np.uint8)
    frame[-3:, : 3 * (time // 60)] = 255  # Positions repeat, and this keeps the frames distinct.
    for name in names:
        frame[create_mask(name, time)] = COLORS[name]
    return frame


def list_found(ids, time, object_id=1):
    """Returns the names of the discs that `object_id` covers."""
    return {name for name in COLORS if (ids[create_mask(name, time)] == object_id).mean() > 0.7}


def select_colors(pixels, names):
    masks = [np.abs(pixels - np.array(COLORS[name])).max(axis=-1) < 50 for name in names]
    return np.any([np.zeros(pixels.shape[:2], bool), *masks], axis=0)


class ColorRunner:
    """Tracks the colours under a prompt. Once it has lost a disc, it takes up `substitute`."""

    def __init__(self, substitute=None):
        self.substitute = substitute
        self.encoded_count = 0

    def encode(self, canvas):
        self.encoded_count += 1
        return ImageFeatures(canvas[2::4, 2::4], None, canvas[None, ::16, ::16])

    def propose_masks(self, features, points):
        x, y = (points.coordinates[points.labels == 1][0] / 4).astype(int)
        names = [name for name in COLORS if select_colors(features.fine, [name])[y, x]]
        return np.stack([12.0 * select_colors(features.fine, names) - 6] * 4), np.ones(4)

    def start_memory(self, features, mask, index, recent_slots):
        cells = mask[2::4, 2::4]
        return [n for n in COLORS if (select_colors(features.fine, [n]) & cells).sum() > 9], index

    def advance(self, features, memory, index, direction):
        names, previous_index = memory
        assert index == previous_index + direction
        if self.substitute and not select_colors(features.fine, names).any():
            names = [self.substitute]
        return np.float32(12 * select_colors(features.fine, names) - 6), (names, index)


class ColorDetector:
    def __init__(self, supports):
        self.object_ids = sorted({i for support in supports for i in support.object_ids})

    def pair_with_canvases(self, frames):
        return ((pixels, pixels.copy) for pixels in frames)

    def predict_probabilities(self, frames, object_ids, output_size):
        for pixels, _ in frames:
            # As with the real head, one member is much less certain than the other.
            first, second = (
                resize_map(select_colors(pixels, [name]), output_size) > 0.2
                for name in ("first", "second")
            )
            probabilities = first + 0.58 * second
            yield dict.fromkeys(object_ids, probabilities)
