"""Segmenting what sentences describe."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from mmc_jax.errors import InputError
from mmc_jax.inference.results import (
    FrameObject,
    FrameResult,
    Results,
    ResumePoint,
    resume_in_clips,
)
from mmc_jax.inference.sub_videos import FrameLogits, InputFrame, SubVideos
from mmc_jax.layers.resize import Size, resize_on_host
from mmc_jax.models.referring.blocks import Text
from mmc_jax.tasks.referring_predictor import ReferringPredictor
from mmc_jax.tasks.referring_preprocessing import (
    ReferringPreprocessing,
    normalize_frames,
    resize_frame,
)
from mmc_jax.weights.referring_model import StoredReferringModel

MAX_SENTENCE_COUNT = 256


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
        texts = self.encode_sentences(sentences)
        return sub_videos.predict(self._predictor, self._resize_frames(frames), texts)

    def segment(
        self,
        frames: Iterable[np.ndarray],
        texts: list[Text],
        sub_videos: SubVideos,
        start: ResumePoint,
    ) -> Results:
        """Only continuous sampling has resume points."""

        def predict(inputs: Iterable[InputFrame]) -> Results:
            return map(create_results, sub_videos.predict(self._predictor, inputs, texts))

        if sub_videos.sampling != "continuous":
            return predict(self._resize_frames(frames))
        return resume_in_clips(predict, self._resize_frames(frames), sub_videos.length, start)

    def encode_sentences(self, sentences: Sequence[str]) -> list[Text]:
        if not 1 <= len(sentences) <= MAX_SENTENCE_COUNT:
            raise InputError(
                f"There are {len(sentences)} sentences. Give 1 to {MAX_SENTENCE_COUNT}."
            )
        prepared = (
            self._preprocessing.prepare_text(x) if isinstance(x, str) else x for x in sentences
        )
        return [self._predictor.encode_text(self._tokenizer.encode(x)) for x in prepared]

    def _resize_frames(self, frames: Iterable[np.ndarray]) -> Iterator[InputFrame]:
        input_size: Size | None = None  # The first frame's, because a clip has one size.
        for pixels in frames:
            input_size = input_size or self._preprocessing.get_input_size(pixels.shape[:2])
            yield resize_frame(pixels, input_size), pixels.shape[:2]


def create_results(frame: FrameLogits) -> list[FrameResult]:
    return [
        FrameResult(
            (resize_on_host(logits, frame.size) > 0).view(np.uint8),
            {1: FrameObject(1, float(confidence))},
        )
        for logits, confidence in zip(frame.logits, frame.confidences, strict=True)
    ]
