"""Segmenting what sentences describe."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from mmc_jax.errors import InputError
from mmc_jax.inference.results import (
    FrameObject,
    FrameResult,
    Results,
    ResumePoint,
    resume_in_clips,
)
from mmc_jax.inference.segmentation import Segmentation, create_progress_bar, report_progress
from mmc_jax.inference.sub_videos import FrameLogits, InputFrame, SubVideos
from mmc_jax.layers.resize import Size, resize_on_host
from mmc_jax.media.frame_source import FrameSource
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
        texts = self._encode_sentences(sentences)
        return sub_videos.predict(self._predictor, self._resize_frames(frames), texts)

    def create_segmentation(
        self,
        frames: FrameSource,
        sentences: Sequence[str],
        sampling: str,
        sub_video_length: int,
        instances: bool,
        show_progress: bool,
    ) -> Segmentation:
        """`Segmenter.segment_sentences` describes the arguments."""
        sub_videos = SubVideos(sampling, sub_video_length)
        sentences = [sentences] if isinstance(sentences, str) else list(sentences)
        texts = self._encode_sentences(sentences)

        def predict(inputs: Iterable[InputFrame]) -> Results:
            return map(create_results, sub_videos.predict(self._predictor, inputs, texts))

        def segment(start: ResumePoint) -> Results:
            inputs = self._resize_frames(frames)
            with create_progress_bar(frames, start, show_progress) as progress:
                if sampling == "continuous":  # The others have no resume points.
                    results = resume_in_clips(predict, inputs, sub_video_length, start)
                else:
                    results = predict(inputs)
                yield from report_progress(results, progress)

        return Segmentation(frames, {1: sentences[0]}, instances, partial(repr, sentences), segment)

    def _encode_sentences(self, sentences: Sequence[str]) -> list[Text]:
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
