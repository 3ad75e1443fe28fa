"""Scoring episodes with everything that `segment` runs, refinement and tracking included."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from mmc_jax.evaluation.totals import FrameReader, Totals, VideoJob, VideoScorer, score_videos
from mmc_jax.tasks.catalog import Catalog
from mmc_jax.tasks.episodes import EvaluationEpisode

# Takes frames and (image, mask) pairs, as arrays or paths, and yields each frame's object ids.
type SegmentVideo = Callable[[Sequence, list[tuple]], Iterable[np.ndarray]]


@dataclass(frozen=True)
class SegmentEvaluator:
    create_function: Callable[[], SegmentVideo]  # Called once per device.
    catalog: Catalog
    read_frame: FrameReader
    prediction_directory: Path | None = None

    def score_episodes(self, episodes: list[EvaluationEpisode]) -> Totals:
        jobs = [
            VideoJob([episode], video) for episode in episodes for video in episode.query_videos
        ]
        return score_videos(
            lambda: partial(self._score_video, self.create_function()), jobs, self.catalog
        )

    def _score_video(self, segment_video: SegmentVideo, job: VideoJob) -> Totals:
        [episode], video = job
        class_id = episode.class_id
        scorer = VideoScorer(self.catalog, episode, self.prediction_directory)
        supports = [self.read_frame(frame, class_id) for frame in episode.support_frames]
        frames = self.catalog.class_videos[class_id][video].frames.tolist()
        images, truths = zip(*(self.read_frame(frame, class_id) for frame in frames), strict=True)
        for frame, truth, ids in zip(frames, truths, segment_video(images, supports), strict=True):
            scorer.add_frame(frame, truth, ids > 0)
        return scorer.get_totals()
