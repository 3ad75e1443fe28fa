"""Writing a video's results to output directories."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from mmc_jax.errors import IncompleteResult
from mmc_jax.inference.results import FrameResult
from mmc_jax.inference.tracks import RESULTS_FILENAME, TRACKS_FILENAME, TrackWriter
from mmc_jax.media.masks import write_mask
from mmc_jax.media.overlay import OverlayWriter
from mmc_jax.media.video import Frame, Video
from mmc_jax.prefetch import prefetch

MASK_DIRECTORY = "masks"
CUTOUT_DIRECTORY = "cutouts"
OVERLAY_FILENAME = "overlay.mp4"
OUTPUT_NAMES = (
    MASK_DIRECTORY,
    CUTOUT_DIRECTORY,
    OVERLAY_FILENAME,
    TRACKS_FILENAME,
    RESULTS_FILENAME,
)
MAX_PENDING_MASKS = 4


class Written(NamedTuple):
    frame_count: int
    class_ids: list[dict[int, int]]  # Per directory, of each object that appears.
    error: IncompleteResult | None  # The reason why later frames have no result.


def write_segmentation(
    video: Video,
    results: Iterable[Sequence[FrameResult]],
    labels: Mapping[Path, Mapping[int, str]],
    writes_cutouts: bool,
) -> Written:
    """Each frame has one result for each directory in `labels`.

    It decodes `video` itself, so no frame waits for its mask.
    """
    errors: list[IncompleteResult] = []

    def pair_with_frames() -> Iterator[tuple[Sequence[FrameResult], Frame]]:
        try:
            yield from zip(results, prefetch(video), strict=True)
        except IncompleteResult as error:
            errors.append(error)

    with ExitStack() as stack:
        writers = []
        for directory, names in labels.items():
            for name in (MASK_DIRECTORY, *[CUTOUT_DIRECTORY] * writes_cutouts):
                (directory / name).mkdir(parents=True)
            overlay = stack.enter_context(
                OverlayWriter(directory / OVERLAY_FILENAME, video.frame_rate, video.file)
            )
            writers.append((directory, overlay, stack.enter_context(TrackWriter(directory, names))))

        def write_frame(pair: tuple[Sequence[FrameResult], Frame]) -> None:
            frame_results, frame = pair
            for result, (directory, overlay, tracks) in zip(frame_results, writers, strict=True):
                write_mask(directory / MASK_DIRECTORY / f"{frame.name}.png", result.ids)
                overlay.write(frame, result.ids)
                tracks.write(frame, result)
                if writes_cutouts:
                    _write_cutout(
                        directory / CUTOUT_DIRECTORY / f"{frame.name}.png", frame, result.ids
                    )

        # This thread runs the model, while one other decodes and the executor's writes in order.
        with ThreadPoolExecutor(1) as executor:
            written = executor.map(write_frame, pair_with_frames(), buffersize=MAX_PENDING_MASKS)
            frame_count = sum(1 for _ in written)
    return Written(frame_count, [x.class_ids for _, _, x in writers], errors[0] if errors else None)


def _write_cutout(path: Path, frame: Frame, ids: np.ndarray) -> None:
    """The background is erased, and not only made transparent."""
    pixels = np.dstack([frame.pixels, np.full_like(ids, 255)]) * (ids > 0)[..., None]
    Image.fromarray(pixels).save(path, compress_level=3)
