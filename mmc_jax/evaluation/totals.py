"""Accumulating a dataset's scores by run and class, whichever protocol predicts the masks."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmc_jax.evaluation.jobs import run_jobs
from mmc_jax.evaluation.metrics import (
    ScoreTotals,
    VideoConsistency,
    average,
    compute_overall_scores,
)
from mmc_jax.media.masks import write_mask
from mmc_jax.tasks.catalog import Catalog
from mmc_jax.tasks.episodes import EvaluationEpisode

# Takes a frame id and a class id, and returns the uint8 RGB frame and the class's boolean mask.
type FrameReader = Callable[[int, int], tuple[np.ndarray, np.ndarray]]
type Totals = dict[tuple[int, int], ScoreTotals]  # By run and class id.


class VideoJob(NamedTuple):
    episodes: list[EvaluationEpisode]  # Of one class.
    video: int


class VideoScorer:
    """Scores one episode's masks of one video, and saves them if there is a `directory`."""

    def __init__(
        self, catalog: Catalog, episode: EvaluationEpisode, directory: Path | None
    ) -> None:
        self._catalog, self._episode, self._directory = catalog, episode, directory
        self._totals, self._consistency = ScoreTotals(), VideoConsistency()

    def add_frame(self, frame: int, truth: np.ndarray, prediction: np.ndarray) -> None:
        self._totals.add_frame(truth, prediction)
        self._consistency.add_frame(truth, prediction)
        if self._directory:
            episode, (video_name, frame_name) = self._episode, self._catalog.get_frame_key(frame)
            directory = self._directory / f"run_{episode.run}/class_{episode.class_id}" / video_name
            directory.mkdir(parents=True, exist_ok=True)
            write_mask(directory / f"{frame_name}.png", prediction)

    def get_totals(self) -> Totals:
        """Call this once, after the last frame."""
        self._totals.add_video(self._consistency)
        return {(self._episode.run, self._episode.class_id): self._totals}


def score_videos(
    create_worker: Callable[[], Callable[[VideoJob], Totals]],
    jobs: list[VideoJob],
    catalog: Catalog,
    show_progress: bool = True,
) -> Totals:
    """Videos are summed in the order of `jobs`, so the devices do not change the rounding."""
    counts = [len(catalog.class_videos[x[0].class_id][video].frames) for x, video in jobs]
    return merge_totals(run_jobs(create_worker, jobs, counts, describe_progress, show_progress))


def merge_totals(parts: Iterable[Totals]) -> Totals:
    merged: Totals = defaultdict(ScoreTotals)
    for part in parts:
        for key, totals in part.items():
            merged[key].add_totals(totals)
    return dict(merged)


def describe_progress(parts: list[Totals]) -> str:
    """Averages over the classes seen so far, so that the running score is not biased low."""
    sums: dict[int, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for part in parts:
        for (_, class_id), totals in part.items():
            sums[class_id][0] += 100 * totals.j_sum
            sums[class_id][1] += totals.frame_count
    return f"mean J {average(j / count for j, count in sums.values()):.1f} over {len(sums)} classes"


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
