"""`metrics.json`: scores together with everything that decides what they are comparable to."""

import dataclasses
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmc_jax.errors import InputError, check_format_version
from mmc_jax.files import read_json
from mmc_jax.storage import is_file
from mmc_jax.tasks.catalog import Catalog, ClassSplit
from mmc_jax.tasks.episodes import EvaluationEpisode

if TYPE_CHECKING:  # `report` reads results without importing JAX.
    from mmc_jax.weights.model_config import ModelConfig

FORMAT_VERSION = 1
METRICS_FILENAME = "metrics.json"
EPISODES_FILENAME = "episodes.json"
PREDICTION_DIRECTORY = "predictions"
SUBMISSION_FILENAME = "submission.zip"
OUTPUT_NAMES = (PREDICTION_DIRECTORY, SUBMISSION_FILENAME, EPISODES_FILENAME, METRICS_FILENAME)
ACTION_TASK = "action"
VIDEO_EPISODES_TASK = "video_episodes"
ARCHIVE_DIRECTORY = "earlier_evaluations"

type Result = dict[str, Any]


def create_result(
    summary: dict[str, Any],
    settings: dict[str, Any],
    model: "ModelConfig",
    catalog: Catalog,
    classes: ClassSplit,
    episodes: list[EvaluationEpisode],
) -> Result:
    """`settings` holds the fold, split, protocol, shots, voting rule and source of the episodes."""
    scored_ids = sorted({episode.class_id for episode in episodes})
    shared_video_ids = {
        episode.class_id
        for episode in episodes
        if len(set(catalog.frame_videos[episode.support_frames])) < len(episode.support_frames)
    }
    trained_names = model.training.classes or []
    is_canvas = settings["protocol"] == "danet"
    evaluation = settings | {
        "runs": len({episode.run for episode in episodes}),
        "scoring_size": list(model.preprocessing.image_size) if is_canvas else "original",
        "skipped_classes": catalog.describe_classes(classes.skipped_class_ids),
        "classes_without_episodes": catalog.describe_classes(
            [i for i in classes.class_ids if i not in scored_ids]
        ),
        "classes_with_repeated_support_videos": catalog.describe_classes(sorted(shared_video_ids)),
        "classes_seen_in_training": catalog.describe_classes(
            [i for i in scored_ids if catalog.class_names[i] in trained_names]
        ),
    }
    dataset = {
        "release": catalog.release,
        "video_count": len(catalog.video_names),
        "missing_video_count": catalog.missing_video_count,
        "fingerprint": catalog.fingerprint,
    }
    return {
        "format_version": FORMAT_VERSION,
        "task": "fewshot" if catalog.class_folds is None else ACTION_TASK,
        "dataset": dataset,
        "evaluation": evaluation,
        "model": dataclasses.asdict(model),
    } | summary


def archive_results(workdir: Path) -> Path | None:
    """Moves an earlier evaluation's files to a numbered directory, and returns that."""
    existing = [workdir / name for name in OUTPUT_NAMES if (workdir / name).exists()]
    if not existing:
        return None
    candidates = (workdir / ARCHIVE_DIRECTORY / str(number) for number in count(1))
    directory = next(candidate for candidate in candidates if not candidate.exists())
    directory.mkdir(parents=True)
    for path in existing:
        path.rename(directory / path.name)
    return directory


def get_result_path(workdir: Path) -> Path:
    return workdir if is_file(workdir) else workdir / METRICS_FILENAME


def read_result(path: Path) -> Result:
    if not is_file(path):
        raise InputError(f"{path} does not exist. Run `eval` with --workdir={path.parent} first.")
    result = read_json(path)
    if not isinstance(result, dict) or "format_version" not in result:
        raise InputError(f"{path} was not written by `eval`. Pass the workdir of an evaluation.")
    check_format_version(path, result["format_version"], FORMAT_VERSION)
    return result
