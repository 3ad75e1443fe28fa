"""Scoring a directory of predicted masks against a directory of true masks."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from tqdm import tqdm

from mmc_jax.errors import InputError, format_names
from mmc_jax.evaluation.metrics import ScoreTotals, VideoConsistency
from mmc_jax.media.images import format_size, list_images, list_visible_entries
from mmc_jax.media.mask_arrays import list_values
from mmc_jax.media.masks import VOID, MaskReader
from mmc_jax.prefetch import prefetch

type MaskPairs = list[tuple[Path, Path]]  # Prediction and ground truth, in time order.


def score_directories(predictions: Path, ground_truth: Path) -> dict[tuple[str, int], ScoreTotals]:
    """Returns totals by video name and object id. Every true mask needs a prediction."""
    videos = _pair_masks(predictions, ground_truth)
    totals: dict[tuple[str, int], ScoreTotals] = {}
    thread_count = os.cpu_count() or 1
    with ThreadPoolExecutor(thread_count) as executor:
        results = executor.map(_score_video, videos.values(), buffersize=4 * thread_count)
        for name, objects in zip(tqdm(videos, "Scoring", unit="video"), results, strict=True):
            totals |= {(name, i): object_totals for i, object_totals in objects.items()}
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
    labels = {int(label) for _, path in pairs for label in list_values(reader.read(path))}
    objects = {i: (ScoreTotals(), VideoConsistency()) for i in sorted(labels - {0, VOID})}
    for prediction, truth in prefetch(_read_pairs(pairs, reader)):
        ignored = truth == VOID if truth.max() == VOID else None
        for object_id, (totals, consistency) in objects.items():
            masks = truth == object_id, prediction == object_id
            totals.add_frame(*masks, ignored)
            consistency.add_frame(*masks)
    for totals, consistency in objects.values():
        totals.add_video(consistency)
    return {object_id: totals for object_id, (totals, _) in objects.items()}
