"""The Python interface for segmenting videos."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from mmc_jax.allocator import retain_freed_memory
from mmc_jax.errors import InputError, check_choice
from mmc_jax.inference.results import ResumePoint, SentenceMasks
from mmc_jax.inference.segmentation import Segmentation
from mmc_jax.inference.support_segmenter import SupportSegmenter
from mmc_jax.layers.compilation import enable_compilation_cache
from mmc_jax.layers.computation import DTYPES
from mmc_jax.media.frame_source import FrameSource, PathLike, VideoLike
from mmc_jax.media.supports import Supports
from mmc_jax.weights.any_model import AnyStoredModel, load_any_model
from mmc_jax.weights.model_directory import StoredModel

if TYPE_CHECKING:
    from mmc_jax.inference.sentence_segmenter import SentenceSegmenter


class Segmenter:
    """Segments what example masks show or a sentence describes, in every frame of a video."""

    def __init__(self, model: AnyStoredModel, dtype: str = "float32") -> None:
        check_choice("dtype", dtype, DTYPES)
        retain_freed_memory()
        enable_compilation_cache()
        self.config = model.config
        self._source = model.source
        self._segmenter: SupportSegmenter | SentenceSegmenter
        if isinstance(model, StoredModel):
            self._segmenter = SupportSegmenter(model, dtype)
        else:
            from mmc_jax.inference import sentence_segmenter  # Imports the text models.

            self._segmenter = sentence_segmenter.SentenceSegmenter(model, dtype)

    @classmethod
    def from_pretrained(cls, model: PathLike = "pretrained", *, dtype: str = "float32") -> Self:
        """Loads the pretrained model, or a model directory written by `train` or `convert`.

        `dtype` is "float32", or "bfloat16" for the operands of matrix products.
        """
        return cls(load_any_model(model), dtype)

    def segment_video(
        self,
        video: VideoLike,
        supports: Supports | None = None,
        *,
        text: str | None = None,
        **options: Any,
    ) -> Iterator[np.ndarray]:
        """Returns an iterator of one uint8 array of object ids per frame, at the frame's size.

        `segment_objects` describes `video`, `supports` and `options`. For a text model, the
        sentence `text` replaces `supports`, its objects get the id 1, and `segment_sentences`
        describes the options.
        """
        if (supports is None) == (text is None):
            raise InputError("Pass either `supports` or `text`.")
        if supports is None:
            return (x.ids for x in self.prepare_sentences(video, [text], **options))  # type: ignore[list-item]
        return (result.ids for result in self.segment_objects(video, supports, **options))

    def segment_objects(
        self,
        video: VideoLike,
        supports: Supports,
        *,
        quality: str = "default",
        support_source: str = "auto",
        refine: bool | None = None,
        track: bool | None = None,
        voting: str | None = None,
        window_stride: int = 1,
        instances: bool = False,
        show_progress: bool = False,
    ) -> Segmentation:
        """Returns an iterable of each frame's `ids` and `objects`. It also has the `labels`.

        Args:
            video: The path of a video file, frame directory or image; a `Video`; a uint8 RGB array
                of shape (time, height, width, 3) or (height, width, 3); a list of frames; or any
                other iterable of frames, which is consumed once and at most 32 frames ahead.
            supports: The path of a support directory or annotation file, or (image, mask) pairs of
                paths or arrays. A frame's index or, for an actor/action model, a clip may replace
                an image. A `Prompt`, or a dict of them by object id, may replace a mask. They are
                validated before this method returns.
            quality: "fast", "default" or "accurate", for refinement and tracking.
            support_source: "own" if the supports are frames of `video`, whose objects are then
                followed; "other" if they show a class; "auto" to decide from their pixels.
            refine: Whether SAM 2.1 sharpens the masks. None uses the model's setting.
            track: Whether SAM 2.1 tracks the masks. None uses the model's setting.
            voting: How supports are combined when neither stage runs: "peak" or "mean". None is
                "mean" for the matching model and "peak" for the others.
            window_stride: For an actor/action model, the frames that share one window's motion
                features, when neither stage runs.
            instances: Whether each member of a class gets its own id.
            show_progress: Whether to show a progress bar.
        """
        if not isinstance(segmenter := self._segmenter, SupportSegmenter):
            raise InputError(
                f"The model {self._source} segments by sentence. Pass a sentence instead of "
                "supports."
            )
        options = segmenter.create_stage_options(quality, support_source, refine, track)
        return segmenter.create_segmentation(
            FrameSource(video), supports, options, voting, window_stride, instances, show_progress
        )

    def segment_sentences(
        self,
        video: VideoLike,
        sentences: Sequence[str],
        *,
        sampling: str = "continuous",
        sub_video_length: int = 30,
        instances: bool = False,
        show_progress: bool = False,
    ) -> Iterator[SentenceMasks]:
        """Returns an iterator of each frame's masks and confidences, one of each per sentence.

        Args:
            video: As in `segment_objects`.
            sentences: They share all work that depends only on the video.
            sampling: How the video is split: "continuous", which streams; "non_continuous", whose
                sub-videos interleave; or "none", which chooses one query for the whole video.
            sub_video_length: The frames that the model sees together. Memory follows it.
            instances: Whether each of the objects that a sentence describes gets its own id.
            show_progress: Whether to show a progress bar.
        """
        segmentation = self.prepare_sentences(
            video, sentences, sampling, sub_video_length, instances, show_progress
        )
        return map(
            SentenceMasks.from_results,
            segmentation.finish_results(segmentation.segment(ResumePoint())),
        )

    def prepare_sentences(
        self,
        video: VideoLike,
        sentences: Sequence[str],
        sampling: str = "continuous",
        sub_video_length: int = 30,
        instances: bool = False,
        show_progress: bool = False,
    ) -> Segmentation:
        """The resumable form of `segment_sentences`."""
        if isinstance(segmenter := self._segmenter, SupportSegmenter):
            raise InputError(
                f"The model {self._source} segments by example masks, not by sentence. Pass "
                "a MUTR or SOC model directory, which `convert` makes from a checkpoint."
            )
        return segmenter.create_segmentation(
            FrameSource(video), sentences, sampling, sub_video_length, instances, show_progress
        )
