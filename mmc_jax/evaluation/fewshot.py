"""Running and scoring few-shot evaluation episodes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from mmc_jax.errors import check_choice
from mmc_jax.evaluation.metrics import (
    ScoreTotals,
    VideoConsistency,
    average,
    compute_overall_scores,
)
from mmc_jax.layers.resize import create_aligned_matrices
from mmc_jax.media.masks import write_mask
from mmc_jax.tasks.catalog import Catalog
from mmc_jax.tasks.comparators import EncodedSupport
from mmc_jax.tasks.episodes import EvaluationEpisode
from mmc_jax.tasks.fewshot_predictor import FewShotPredictor
from mmc_jax.tasks.voting import VOTING_RULES, vote

# Takes a frame id and a class id, and returns the uint8 RGB frame and the class's boolean mask.
type FrameReader = Callable[[int, int], tuple[np.ndarray, np.ndarray]]
type Totals = dict[tuple[int, int], ScoreTotals]  # By run and class id.

PROTOCOLS = ("danet", "original")
# Episodes of one class that share a pass over its videos. This bounds the supports in memory.
MAX_SHARED_EPISODES = 8


@dataclass(frozen=True)
class FewShotEvaluator:
    """`danet` scores eroded masks on the padded canvas, and `original` at the frame's size."""

    predictor: FewShotPredictor
    catalog: Catalog
    read_frame: FrameReader
    protocol: str
    voting: str
    prediction_directory: Path | None = None

    def __post_init__(self) -> None:
        check_choice("eval.protocol", self.protocol, PROTOCOLS)
        check_choice("eval.voting", self.voting, VOTING_RULES)

    def score_episodes(self, episodes: list[EvaluationEpisode]) -> Totals:
        groups = list(_group_episodes(episodes))
        frame_count = sum(
            len(self.catalog.class_videos[group[0].class_id][video].frames)
            for group in groups
            for video in _list_query_videos(group)
        )
        totals: Totals = defaultdict(ScoreTotals)
        with tqdm(desc="Evaluating", total=frame_count, unit="frame") as progress:
            for group in groups:
                # An episode's supports are encoded once for all of its videos.
                encoded = [(episode, self._encode_supports(episode)) for episode in group]
                for video in _list_query_videos(group):
                    active = [pair for pair in encoded if video in pair[0].query_videos]
                    self._score_video(video, active, totals, progress.update)
                    progress.set_postfix_str(describe_progress(totals), refresh=False)
        return dict(totals)

    def _encode_supports(self, episode: EvaluationEpisode) -> list[EncodedSupport]:
        preprocessing, supports = self.predictor.preprocessing, []
        for frame in episode.support_frames:
            image, mask = self.read_frame(frame, episode.class_id)
            mask = preprocessing.resize_mask(mask, erode=self.protocol == "danet")
            supports += self.predictor.encode_support(preprocessing.resize_image(image), [mask])
        return supports

    def _score_video(
        self,
        video: int,
        active: list[tuple[EvaluationEpisode, list[EncodedSupport]]],
        totals: Totals,
        report_frame: Callable[[], Any],
    ) -> None:
        """Scores one video for every episode in `active`, encoding each frame once."""
        episodes, support_sets = zip(*active, strict=True)
        consistencies = [VideoConsistency() for _ in episodes]
        queries = self._read_queries(video, episodes[0].class_id)
        for set_logits, (frame, truth) in self.predictor.predict_logits(queries, support_sets):
            logit_size = set_logits[0][0].shape[-2:]
            matrices = (
                create_aligned_matrices(logit_size, truth.shape)
                if self.protocol == "danet"
                else self.predictor.get_output_matrices(logit_size, truth.shape)
            )
            for episode, logits, consistency in zip(
                episodes, set_logits, consistencies, strict=True
            ):
                prediction = np.asarray(vote(logits, *matrices, self.voting))
                totals[episode.run, episode.class_id].add_frame(truth, prediction)
                consistency.add_frame(truth, prediction)
                if self.prediction_directory:
                    save_prediction(
                        self.prediction_directory, self.catalog, episode, frame, prediction
                    )
            report_frame()
        for episode, consistency in zip(episodes, consistencies, strict=True):
            totals[episode.run, episode.class_id].add_video(consistency)

    def _read_queries(
        self, video: int, class_id: int
    ) -> Iterator[tuple[np.ndarray, tuple[int, np.ndarray]]]:
        preprocessing = self.predictor.preprocessing
        for frame in self.catalog.class_videos[class_id][video].frames.tolist():
            image, truth = self.read_frame(frame, class_id)
            if self.protocol == "danet":
                truth = preprocessing.resize_mask(truth, erode=True)
            yield preprocessing.resize_image(image), (frame, truth)


def save_prediction(
    root: Path, catalog: Catalog, episode: EvaluationEpisode, frame: int, mask: np.ndarray
) -> None:
    video_name = catalog.video_names[catalog.frame_videos[frame]]
    directory = root / f"run_{episode.run}" / f"class_{episode.class_id}" / video_name
    directory.mkdir(parents=True, exist_ok=True)
    write_mask(directory / f"{catalog.frame_names[frame]}.png", mask)


def _group_episodes(episodes: list[EvaluationEpisode]) -> Iterator[list[EvaluationEpisode]]:
    for class_id in sorted({episode.class_id for episode in episodes}):
        matching = [episode for episode in episodes if episode.class_id == class_id]
        for start in range(0, len(matching), MAX_SHARED_EPISODES):
            yield matching[start : start + MAX_SHARED_EPISODES]


def _list_query_videos(episodes: Iterable[EvaluationEpisode]) -> list[int]:
    return sorted({video for episode in episodes for video in episode.query_videos})


def describe_progress(totals: Totals) -> str:
    """Averages over the classes seen so far, so that the running score is not biased low."""
    scores = defaultdict(list)
    for (_, class_id), class_totals in totals.items():
        scores[class_id].append(class_totals.compute_scores()["mean_j"])
    return f"mean J {average(map(average, scores.values())):.1f} over {len(scores)} classes"


def summarize_totals(totals: Totals, class_names: dict[int, str]) -> dict[str, Any]:
    """Returns each metric's mean and standard deviation over runs, overall and per class."""
    keys = sorted(totals)
    run_scores = [
        compute_overall_scores([totals[key] for key in keys if key[0] == run])
        for run in sorted({run for run, _ in keys})
    ]
    classes = [
        {
            "id": class_id,
            "name": class_names[class_id],
            "metrics": _summarize_runs(
                [totals[k].compute_scores() for k in keys if k[1] == class_id]
            ),
        }
        for class_id in sorted({class_id for _, class_id in keys})
    ]
    return {"metrics": _summarize_runs(run_scores), "classes": classes}


def _summarize_runs(run_scores: list[dict[str, float | None]]) -> dict[str, Any]:
    summary = {}
    for name in run_scores[0]:
        values = [scores[name] for scores in run_scores]
        present = [value for value in values if value is not None]
        deviation = float(np.std(present, ddof=1)) if len(present) > 1 else None
        summary[name] = {"mean": average(values), "std": deviation, "runs": values}
    return summary
