"""Writing a video's masks and overlay to an output directory."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tqdm import tqdm

from mmc_jax.files import stage_outputs
from mmc_jax.inference.segmenter import Segmenter
from mmc_jax.media.masks import write_mask
from mmc_jax.media.overlay import OverlayWriter
from mmc_jax.media.supports import Supports
from mmc_jax.media.video import Frame, Video

MASK_DIRECTORY = "masks"
OVERLAY_FILENAME = "overlay.mp4"
OUTPUT_NAMES = (MASK_DIRECTORY, OVERLAY_FILENAME)


def write_segmentation(
    segmenter: Segmenter,
    video: Video,
    supports: Supports,
    output_directory: Path,
    *,
    voting: str,
    overwrite: bool,
) -> int:
    """Streams `video` through `segmenter`, and returns the number of frames."""
    # itertools.tee frees its items in blocks of 57, which is 1.4 GB of 4K frames.
    pending_frames: deque[Frame] = deque()

    def read_pixels() -> Iterator[np.ndarray]:
        for frame in video:
            pending_frames.append(frame)
            yield frame.pixels

    masks = segmenter.segment_video(read_pixels(), supports, voting=voting)
    frame_count = 0
    with (
        stage_outputs(output_directory, OUTPUT_NAMES, overwrite=overwrite) as directory,
        OverlayWriter(directory / OVERLAY_FILENAME, video.frame_rate) as overlay,
    ):
        (directory / MASK_DIRECTORY).mkdir()
        for ids in tqdm(masks, "Segmenting", video.frame_count, unit="frame"):
            frame = pending_frames.popleft()
            write_mask(directory / MASK_DIRECTORY / f"{frame.name}.png", ids)
            overlay.write(frame, ids)
            frame_count += 1
    return frame_count
