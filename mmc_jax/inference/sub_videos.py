"""Splitting a video into sub-videos, and yielding each frame's result in order."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from mmc_jax.errors import InputError, check_choice
from mmc_jax.layers.resize import Size
from mmc_jax.models.referring.blocks import Text
from mmc_jax.tasks.referring_predictor import ReferringPredictor, choose_query

SAMPLING_SCHEMES = ("continuous", "non_continuous", "none")
MAX_SUB_VIDEO_LENGTH = 256

type InputFrame = tuple[np.ndarray, Size]  # At the input size, and the original size.


class FrameLogits(NamedTuple):
    logits: np.ndarray  # (sentence, height, width), at stride 4.
    confidences: np.ndarray  # The probability of each sentence's chosen query.
    size: Size


@dataclass(frozen=True)
class SubVideos:
    """Memory follows `length`. Only `continuous` streams; the others use temporary files."""

    sampling: str = "continuous"
    length: int = 30

    def __post_init__(self) -> None:
        check_choice("sampling", self.sampling, SAMPLING_SCHEMES)
        if not 1 <= self.length <= MAX_SUB_VIDEO_LENGTH:
            raise InputError(f"sub_video_length is {self.length}. Use 1 to {MAX_SUB_VIDEO_LENGTH}.")

    def predict(
        self, predictor: ReferringPredictor, frames: Iterable[InputFrame], texts: Sequence[Text]
    ) -> Iterator[FrameLogits]:
        if self.sampling == "continuous":
            for clip in batched(frames, self.length):
                yield from _predict_clip(predictor, clip, texts)
            return
        predict = self._interleave if self.sampling == "non_continuous" else self._choose_once
        with tempfile.TemporaryDirectory(prefix="mmc-") as name:
            yield from predict(predictor, frames, texts, Path(name))

    def _interleave(
        self,
        predictor: ReferringPredictor,
        frames: Iterable[InputFrame],
        texts: Sequence[Text],
        directory: Path,
    ) -> Iterator[FrameLogits]:
        """Sub-video n has the frames n, n + N, n + 2N, and so on."""
        sizes = []
        for index, (pixels, size) in enumerate(frames):
            np.save(directory / f"{index}.npy", pixels)
            sizes.append(size)
        clip_count = -(-len(sizes) // self.length)
        for start in range(clip_count):
            indices = range(start, len(sizes), clip_count)
            clip = [(_take_array(directory / f"{i}.npy"), sizes[i]) for i in indices]
            for index, result in zip(indices, _predict_clip(predictor, clip, texts), strict=True):
                np.savez(directory / f"{index}.npz", result.logits, result.confidences)
        for index, size in enumerate(sizes):
            with np.load(directory / f"{index}.npz") as archive:
                logits, confidences = archive.values()
            yield FrameLogits(logits, confidences, size)

    def _choose_once(
        self,
        predictor: ReferringPredictor,
        frames: Iterable[InputFrame],
        texts: Sequence[Text],
        directory: Path,
    ) -> Iterator[FrameLogits]:
        """Sub-videos are continuous, but one query per sentence serves the whole video."""
        objects: list[list] = [[] for _ in texts]
        clip_sizes = []
        for clip_index, frames_and_sizes in enumerate(batched(frames, self.length)):
            clip = predictor.encode_clip([pixels for pixels, _ in frames_and_sizes])
            clip_sizes.append([size for _, size in frames_and_sizes])
            for index, text in enumerate(texts):
                found = predictor.find_objects(clip, text)
                objects[index] += jax.device_get(found.objects)
                logits = predictor.predict_masks(
                    clip, text, found, range(found.class_logits.shape[1])
                )
                np.save(directory / f"{clip_index}_{index}.npy", np.concatenate(logits))
            del clip, found  # Or they would stay in memory beside the next sub-video's.
        if not clip_sizes:
            return
        choices = [
            choose_query(predictor.classify_together(*pair))
            for pair in zip(objects, texts, strict=True)
        ]
        confidences = np.array([confidence for _, confidence in choices])
        for clip_index, sizes in enumerate(clip_sizes):
            chosen = [
                _take_array(directory / f"{clip_index}_{i}.npy")[:, query].copy()
                for i, (query, _) in enumerate(choices)
            ]
            for logits, size in zip(np.stack(chosen, axis=1), sizes, strict=True):
                yield FrameLogits(logits, confidences, size)


def _predict_clip(
    predictor: ReferringPredictor, frames: Sequence[InputFrame], texts: Sequence[Text]
) -> list[FrameLogits]:
    clip = predictor.encode_clip([pixels for pixels, _ in frames])

    def predict_sentence(text: Text) -> tuple[np.ndarray, float]:
        found = predictor.find_objects(clip, text)
        query, confidence = choose_query(found.class_logits)
        return np.concatenate(predictor.predict_masks(clip, text, found, [query])), confidence

    logits, confidences = zip(*map(predict_sentence, texts), strict=True)
    pairs = zip(np.concatenate(logits, axis=1), frames, strict=True)
    return [FrameLogits(x, np.array(confidences), size) for x, (_, size) in pairs]


def _take_array(path: Path) -> np.ndarray:
    array = np.load(path)
    path.unlink()
    return array
