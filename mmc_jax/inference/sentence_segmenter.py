"""Segmenting what sentences describe."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mmc_jax.errors import InputError
from mmc_jax.inference.sub_videos import FrameLogits, InputFrame, SubVideos
from mmc_jax.layers.resize import Size, resize_on_host
from mmc_jax.tasks.referring_predictor import ReferringPredictor
from mmc_jax.tasks.referring_preprocessing import (
    ReferringPreprocessing,
    normalize_frames,
    resize_frame,
)
from mmc_jax.weights.referring_model import StoredReferringModel

MAX_SENTENCE_COUNT = 256


class SentenceMasks(NamedTuple):
    """One frame's results, in the order of the sentences."""

    masks: np.ndarray  # uint8 (sentence, height, width), with 1 for the described objects.
    confidences: np.ndarray  # The probability of the chosen query. No threshold is applied to it.


class SentenceSegmenter:
    def __init__(
        self,
        model: StoredReferringModel,
        dtype: str,
        preprocessing: ReferringPreprocessing | None = None,
    ) -> None:
        """`preprocessing` replaces the model's."""
        self._preprocessing = preprocessing or model.config.preprocessing
        self._tokenizer = model.build_tokenizer()
        self._predictor = ReferringPredictor(model.build_model(), normalize_frames, dtype)

    def predict_logits(
        self, frames: Iterable[np.ndarray], sentences: Sequence[str], sub_videos: SubVideos
    ) -> Iterator[FrameLogits]:
        """The sentences are validated before this method returns."""
        if not 1 <= len(sentences) <= MAX_SENTENCE_COUNT:
            raise InputError(
                f"There are {len(sentences)} sentences. Give 1 to {MAX_SENTENCE_COUNT}."
            )
        prepared = (
            self._preprocessing.prepare_text(x) if isinstance(x, str) else x for x in sentences
        )
        texts = [self._predictor.encode_text(self._tokenizer.encode(x)) for x in prepared]
        return sub_videos.predict(self._predictor, self._resize_frames(frames), texts)

    def _resize_frames(self, frames: Iterable[np.ndarray]) -> Iterator[InputFrame]:
        input_size: Size | None = None  # The first frame's, because a clip has one size.
        for pixels in frames:
            input_size = input_size or self._preprocessing.get_input_size(pixels.shape[:2])
            yield resize_frame(pixels, input_size), pixels.shape[:2]


def create_masks(frame: FrameLogits) -> SentenceMasks:
    masks = [resize_on_host(logits, frame.size) > 0 for logits in frame.logits]
    return SentenceMasks(np.array(masks).view(np.uint8), frame.confidences)
