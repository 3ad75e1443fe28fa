"""Writing a video's masks and overlay to an output directory."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from mmc_jax.files import stage_outputs
from mmc_jax.media.masks import write_mask
from mmc_jax.media.overlay import OverlayWriter
from mmc_jax.media.video import Video

MASK_DIRECTORY = "masks"
OVERLAY_FILENAME = "overlay.mp4"
OUTPUT_NAMES = (MASK_DIRECTORY, OVERLAY_FILENAME)


def write_segmentation(
    video: Video, masks: Iterable[np.ndarray], output_directory: Path, *, overwrite: bool
) -> int:
    """Returns the number of frames. It decodes `video` itself, so no frame waits for its mask."""
    frame_count = 0
    with (
        stage_outputs(output_directory, OUTPUT_NAMES, overwrite=overwrite) as directory,
        OverlayWriter(directory / OVERLAY_FILENAME, video.frame_rate) as overlay,
    ):
        (directory / MASK_DIRECTORY).mkdir()
        for ids, frame in zip(masks, video, strict=True):
            write_mask(directory / MASK_DIRECTORY / f"{frame.name}.png", ids)
            overlay.write(frame, ids)
            frame_count += 1
    return frame_count
