"""Writing a video's masks and overlay to an output directory."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from mmc_jax.files import stage_outputs
from mmc_jax.media.masks import write_mask
from mmc_jax.media.overlay import OverlayWriter
from mmc_jax.media.video import Frame, Video
from mmc_jax.prefetch import prefetch

MASK_DIRECTORY = "masks"
OVERLAY_FILENAME = "overlay.mp4"
OUTPUT_NAMES = (MASK_DIRECTORY, OVERLAY_FILENAME)
MAX_PENDING_MASKS = 4


def write_segmentation(
    video: Video, masks: Iterable[np.ndarray], output_directory: Path, *, overwrite: bool
) -> int:
    """Returns the number of frames. It decodes `video` itself, so no frame waits for its mask."""
    with (
        stage_outputs(output_directory, OUTPUT_NAMES, overwrite=overwrite) as directory,
        OverlayWriter(directory / OVERLAY_FILENAME, video.frame_rate) as overlay,
    ):
        (directory / MASK_DIRECTORY).mkdir()
        pairs = zip(masks, prefetch(video), strict=True)

        def write_frame(pair: tuple[np.ndarray, Frame]) -> None:
            ids, frame = pair
            write_mask(directory / MASK_DIRECTORY / f"{frame.name}.png", ids)
            overlay.write(frame, ids)

        # This thread runs the model, while one other decodes and the executor's writes in order.
        with ThreadPoolExecutor(1) as executor:
            return sum(1 for _ in executor.map(write_frame, pairs, buffersize=MAX_PENDING_MASKS))
