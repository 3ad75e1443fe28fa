"""Running a text model over a split, one resumable job per video."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from mmc_jax.evaluation.jobs import run_jobs
from mmc_jax.evaluation.referring_scores import (
    DavisScorer,
    ExpressionScorer,
    Objects,
    Row,
    unite_objects,
)
from mmc_jax.files import read_json, write_json
from mmc_jax.inference.sentence_segmenter import SentenceSegmenter
from mmc_jax.inference.sub_videos import SubVideos
from mmc_jax.media.masks import VOID, write_binary_mask, write_mask
from mmc_jax.prefetch import prefetch
from mmc_jax.tasks.catalog import Catalog
from mmc_jax.tasks.expressions import DescribedVideo, Split

MASK_DIRECTORY = "masks"
FINISHED_DIRECTORY = "finished"


@dataclass(frozen=True)
class ReferringEvaluator:
    """With a `directory`, each finished video's scores are kept there, and never computed again."""

    create_segmenter: Callable[[], SentenceSegmenter]  # Called once per device.
    catalog: Catalog
    split: Split
    read_image: Callable[[int], np.ndarray]
    read_objects: Callable[[int], Objects]
    sub_videos: SubVideos
    directory: Path | None = None
    saves_masks: bool = False

    def score_split(self) -> list[Row]:
        """Returns no rows for a split without masks."""
        videos = self.split.videos
        counts = [len(self.catalog.get_video_frames(video.video_index)) for video in videos]
        results = run_jobs(
            lambda: partial(self._resume_video, self.create_segmenter()), videos, counts
        )
        return [
            {"video": video.name} | row
            for video, rows in zip(videos, results, strict=True)
            for row in rows
        ]

    def _resume_video(self, segmenter: SentenceSegmenter, video: DescribedVideo) -> list[Row]:
        path = self.directory and self.directory / FINISHED_DIRECTORY / f"{video.name}.json"
        if path and path.exists():
            return read_json(path)
        rows = self._score_video(segmenter, video)
        if path:
            write_json(path, rows)
        return rows

    def _score_video(self, segmenter: SentenceSegmenter, video: DescribedVideo) -> list[Row]:
        frames = self.catalog.get_video_frames(video.video_index)
        scorer: DavisScorer | ExpressionScorer = ExpressionScorer(
            video.expressions, self.split.has_masks
        )
        if video.expressions[0].text_set is not None:
            ids = {
                i for frame in frames for i in self.catalog.get_annotations(frame)[:, 1].tolist()
            }
            scorer = DavisScorer(video.expressions, sorted(ids - {VOID}))
        sentences = [expression.text for expression in video.expressions]
        results = segmenter.predict_logits(
            prefetch(map(self.read_image, frames)), sentences, self.sub_videos
        )
        for frame, result in zip(frames, results, strict=True):
            masks = scorer.add_frame(result, self.read_objects(frame))
            if self.directory and self.saves_masks:
                write_frame_masks(self.directory / MASK_DIRECTORY, self.catalog, frame, masks)
        return scorer.list_rows()


def write_frame_masks(
    root: Path, catalog: Catalog, frame: int, masks: dict[str, np.ndarray]
) -> None:
    """Writes VIDEO/NAME/FRAME.png, as the benchmarks' scorers read it."""
    video_name, frame_name = catalog.get_frame_key(frame)
    for name, mask in masks.items():
        (directory := root / video_name / name).mkdir(parents=True, exist_ok=True)
        (write_binary_mask if mask.dtype == bool else write_mask)(
            directory / f"{frame_name}.png", mask
        )


def export_true_masks(
    root: Path, catalog: Catalog, split: Split, read_objects: Callable[[int], Objects]
) -> None:
    for video in split.videos:
        for frame in catalog.get_video_frames(video.video_index):
            objects, size = read_objects(frame), catalog.get_frame_size(frame)
            masks = {x.name: unite_objects(objects, x.object_ids, size) for x in video.expressions}
            write_frame_masks(root, catalog, frame, masks)
