"""Writing a video's masks and overlay to an output directory."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from mmc_jax.media.masks import write_mask
from mmc_jax.media.overlay import OverlayWriter
from mmc_jax.media.video import Frame, Video
from mmc_jax.prefetch import prefetch

MASK_DIRECTORY = "masks"
OVERLAY_FILENAME = "overlay.mp4"
OUTPUT_NAMES = (MASK_DIRECTORY, OVERLAY_FILENAME)
MAX_PENDING_MASKS = 4


def write_segmentation(
    video: Video, masks: Iterable[Iterable[np.ndarray]], directories: Sequence[Path]
) -> int:
    """Writes each frame's masks, one per directory, and returns the number of frames.

    It decodes `video` itself, so no frame waits for its mask.
    """
    with ExitStack() as stack:
        overlays = []
        for directory in directories:
            (directory / MASK_DIRECTORY).mkdir(parents=True)
            overlays.append(
                stack.enter_context(OverlayWriter(directory / OVERLAY_FILENAME, video.frame_rate))
            )

        def write_frame(pair: tuple[Iterable[np.ndarray], Frame]) -> None:
            frame_masks, frame = pair
            for ids, directory, overlay in zip(frame_masks, directories, overlays, strict=True):
                write_mask(directory / MASK_DIRECTORY / f"{frame.name}.png", ids)
                overlay.write(frame, ids)

        # This thread runs the model, while one other decodes and the executor's writes in order.
        pairs = zip(masks, prefetch(video), strict=True)
        with ThreadPoolExecutor(1) as executor:
            return sum(1 for _ in executor.map(write_frame, pairs, buffersize=MAX_PENDING_MASKS))
