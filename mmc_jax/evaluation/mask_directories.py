"""Scoring a directory of predicted masks against a directory of true masks."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tqdm import tqdm

from mmc_jax.errors import InputError, format_names
from mmc_jax.evaluation.metrics import ScoreTotals, VideoConsistency
from mmc_jax.media.images import format_size, list_images, list_visible_entries
from mmc_jax.media.masks import VOID, MaskReader

type MaskPairs = list[tuple[Path, Path]]  # Prediction and ground truth, in time order.


def score_directories(predictions: Path, ground_truth: Path) -> dict[tuple[str, int], ScoreTotals]:
    """Returns totals by video name and object id. Every true mask needs a prediction."""
    videos = _pair_masks(predictions, ground_truth)
    totals: dict[tuple[str, int], ScoreTotals] = {}
    for name, pairs in tqdm(videos.items(), "Scoring", unit="video"):
        totals |= {(name, i): object_totals for i, object_totals in _score_video(pairs).items()}
    if not totals:
        raise InputError(f"Every mask in {ground_truth} is empty. Pass the annotated masks.")
    return totals


def _find_videos(directory: Path) -> dict[str, Path]:
    """A directory holds one video's masks, directly or in masks/, or one such entry per video."""
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory. Pass a directory of masks.")

    def find_masks(video: Path) -> Path:
        return video / "masks" if (video / "masks").is_dir() else video

    if list_images(find_masks(directory)):
        return {".": find_masks(directory)}
    return {
        path.name: find_masks(path) for path in list_visible_entries(directory) if path.is_dir()
    }


def _pair_masks(predictions: Path, ground_truth: Path) -> dict[str, MaskPairs]:
    predicted_videos = _find_videos(predictions)
    videos: dict[str, MaskPairs] = {}
    missing = []
    for name, directory in _find_videos(ground_truth).items():
        predicted = list_images(predicted_videos[name]) if name in predicted_videos else {}
        for stem, truth in list_images(directory).items():
            if stem not in predicted:
                missing.append(truth)
            elif predicted[stem].samefile(truth):
                raise InputError(
                    f"The prediction {predicted[stem]} and the ground truth {truth} are the same "
                    "file, so the score would be perfect. Pass two different directories."
                )
            else:
                videos.setdefault(name, []).append((predicted[stem], truth))
    if missing:
        raise InputError(
            f"{predictions} has no prediction for {len(missing)} masks: {format_names(missing)}. "
            "Write a mask with the same stem for each, an empty one where nothing was found."
        )
    if not videos:
        raise InputError(f"{ground_truth} holds no masks. Pass a directory of PNG masks.")
    return videos


def _read_pairs(pairs: MaskPairs, reader: MaskReader) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for prediction_path, truth_path in pairs:
        prediction, truth = reader.read(prediction_path), reader.read(truth_path)
        if prediction.shape != truth.shape:
            raise InputError(
                f"{prediction_path} is {format_size(prediction.shape)}, but {truth_path} is "
                f"{format_size(truth.shape)}. Write predictions at the ground truth's size."
            )
        yield prediction, truth


def _score_video(pairs: MaskPairs) -> dict[int, ScoreTotals]:
    reader = MaskReader()
    # An object is scored in every frame, also before it first appears.
    labels = {int(label) for _, path in pairs for label in np.unique(reader.read(path))}
    objects = {i: (ScoreTotals(), VideoConsistency()) for i in sorted(labels - {0, VOID})}
    for prediction, truth in _read_pairs(pairs, reader):
        for object_id, (totals, consistency) in objects.items():
            masks = truth == object_id, prediction == object_id
            totals.add_frame(*masks, ignored=truth == VOID)
            consistency.add_frame(*masks)
    for totals, consistency in objects.values():
        totals.add_video(consistency)
    return {object_id: totals for object_id, (totals, _) in objects.items()}
