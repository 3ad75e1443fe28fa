"""The papers' protocols, which score the few-shot network alone."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Array

from mmc_jax.errors import check_choice
from mmc_jax.evaluation.totals import (
    FrameReader,
    Totals,
    VideoJob,
    VideoScorer,
    merge_totals,
    score_videos,
)
from mmc_jax.layers.resize import create_aligned_matrices
from mmc_jax.models.hypercorrelation import Support
from mmc_jax.prefetch import prefetch, read_ahead
from mmc_jax.tasks.catalog import Catalog
from mmc_jax.tasks.episodes import EvaluationEpisode
from mmc_jax.tasks.fewshot_predictor import FewShotPredictor
from mmc_jax.tasks.preprocessing import Preprocessing
from mmc_jax.tasks.voting import VOTING_RULES, vote

PROTOCOLS = ("danet", "original")
# Episodes of one class that share a pass over its videos. This bounds the supports in memory.
MAX_SHARED_EPISODES = 8


@dataclass(frozen=True)
class FewShotEvaluator:
    """`danet` scores eroded masks on the padded canvas, and `original` at the frame's size."""

    create_predictor: Callable[[], FewShotPredictor]  # Called once per device.
    catalog: Catalog
    read_frame: FrameReader
    protocol: str
    voting: str
    prediction_directory: Path | None = None

    def __post_init__(self) -> None:
        check_choice("eval.protocol", self.protocol, PROTOCOLS)
        check_choice("eval.voting", self.voting, VOTING_RULES)

    def score_episodes(
        self, episodes: list[EvaluationEpisode], show_progress: bool = True
    ) -> Totals:
        jobs = [
            VideoJob(group, video)
            for group in _group_episodes(episodes)
            for video in sorted({video for episode in group for video in episode.query_videos})
        ]
        return score_videos(self._create_worker, jobs, self.catalog, show_progress)

    def _create_worker(self) -> Callable[[VideoJob], Totals]:
        predictor = self.create_predictor()
        group: list[EvaluationEpisode] = []
        support_sets: list[list[Support]] = []

        def score_job(job: VideoJob) -> Totals:
            if job.episodes != group:  # An episode's supports serve all of its videos.
                group[:] = job.episodes
                support_sets.clear()
                support_sets.extend(self._encode_supports(predictor, episode) for episode in group)
            pairs = zip(group, support_sets, strict=True)
            active = [pair for pair in pairs if job.video in pair[0].query_videos]
            return self._score_video(predictor, job.video, active)

        return score_job

    def _encode_supports(
        self, predictor: FewShotPredictor, episode: EvaluationEpisode
    ) -> list[Support]:
        preprocessing, supports = predictor.preprocessing, []
        for frame in episode.support_frames:
            image, mask = self.read_frame(frame, episode.class_id)
            mask = preprocessing.resize_mask(mask, erode=self.protocol == "danet")
            supports += predictor.encode_support(preprocessing.resize_image(image), [mask])
        return supports

    def _score_video(
        self,
        predictor: FewShotPredictor,
        video: int,
        active: list[tuple[EvaluationEpisode, list[Support]]],
    ) -> Totals:
        """Scores one video for every episode in `active`, encoding each frame once."""
        episodes, support_sets = zip(*active, strict=True)
        scorers = [VideoScorer(self.catalog, x, self.prediction_directory) for x in episodes]
        queries = prefetch(self._read_queries(predictor.preprocessing, video, episodes[0].class_id))

        def predict_masks() -> Iterator[tuple[int, np.ndarray, list[Array]]]:
            for set_logits, (frame, truth) in predictor.predict_logits(queries, support_sets):
                logit_size = set_logits[0][0].shape[-2:]
                matrices = (
                    create_aligned_matrices(logit_size, truth.shape)
                    if self.protocol == "danet"
                    else predictor.get_output_matrices(logit_size, truth.shape)
                )
                yield frame, truth, [vote(x, *matrices, self.voting) for x in set_logits]

        # The device runs the next frame while the host scores this one.
        for frame, truth, masks in read_ahead(predict_masks()):
            for scorer, mask in zip(scorers, masks, strict=True):
                scorer.add_frame(frame, truth, np.asarray(mask))
        return merge_totals(scorer.get_totals() for scorer in scorers)

    def _read_queries(
        self, preprocessing: Preprocessing, video: int, class_id: int
    ) -> Iterator[tuple[np.ndarray, tuple[int, np.ndarray]]]:
        for frame in self.catalog.class_videos[class_id][video].frames.tolist():
            image, truth = self.read_frame(frame, class_id)
            if self.protocol == "danet":
                truth = preprocessing.resize_mask(truth, erode=True)
            yield preprocessing.resize_image(image), (frame, truth)


def _group_episodes(episodes: list[EvaluationEpisode]) -> Iterator[list[EvaluationEpisode]]:
    for class_id in sorted({episode.class_id for episode in episodes}):
        matching = [episode for episode in episodes if episode.class_id == class_id]
        for start in range(0, len(matching), MAX_SHARED_EPISODES):
            yield matching[start : start + MAX_SHARED_EPISODES]
