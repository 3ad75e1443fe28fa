"""Scoring episodes with everything that `segment` runs, refinement and tracking included."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

from mmc_jax.evaluation.fewshot import FrameReader, Totals, describe_progress, save_prediction
from mmc_jax.evaluation.metrics import ScoreTotals, VideoConsistency
from mmc_jax.tasks.catalog import Catalog
from mmc_jax.tasks.episodes import EvaluationEpisode

# Takes frames and (image, mask) pairs, as arrays or paths, and yields each frame's object ids.
type SegmentVideo = Callable[[Sequence, list[tuple]], Iterable[np.ndarray]]


@dataclass(frozen=True)
class SegmentEvaluator:
    segment_video: SegmentVideo
    catalog: Catalog
    read_frame: FrameReader
    prediction_directory: Path | None = None

    def score_episodes(self, episodes: list[EvaluationEpisode]) -> Totals:
        totals: Totals = defaultdict(ScoreTotals)
        queries = [(episode, video) for episode in episodes for video in episode.query_videos]
        for episode, video in (progress := tqdm(queries, "Evaluating", unit="video")):
            self._score_video(episode, video, totals[episode.run, episode.class_id])
            progress.set_postfix_str(describe_progress(totals), refresh=False)
        return dict(totals)

    def _score_video(self, episode: EvaluationEpisode, video: int, totals: ScoreTotals) -> None:
        class_id, consistency = episode.class_id, VideoConsistency()
        supports = [self.read_frame(frame, class_id) for frame in episode.support_frames]
        frames = self.catalog.class_videos[class_id][video].frames.tolist()
        images, truths = zip(*(self.read_frame(frame, class_id) for frame in frames), strict=True)
        predictions = self.segment_video(images, supports)
        for frame, truth, ids in zip(frames, truths, predictions, strict=True):
            totals.add_frame(truth, ids > 0)
            consistency.add_frame(truth, ids > 0)
            if self.prediction_directory:
                save_prediction(self.prediction_directory, self.catalog, episode, frame, ids)
        totals.add_video(consistency)
