"""The Python interface for segmenting videos."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from tqdm import tqdm

from mmc_jax.allocator import retain_freed_memory
from mmc_jax.errors import IncompleteResult, InputError, check_choice, check_minimum
from mmc_jax.inference.detector import Detector
from mmc_jax.inference.results import Results, ResumePoint, SentenceMasks, resume_in_clips
from mmc_jax.inference.segmentation import Segmentation
from mmc_jax.inference.tracking.frame_matching import FrameMatcher
from mmc_jax.inference.tracking.prompting import apply_prompts
from mmc_jax.inference.tracking.quality import QUALITIES
from mmc_jax.inference.tracking.sam import SamRunner
from mmc_jax.inference.tracking.staged_run import SUPPORT_SOURCES, StagedRun, StageOptions
from mmc_jax.layers.computation import DTYPES
from mmc_jax.media.frame_source import FrameSource, PathLike, VideoLike
from mmc_jax.media.supports import SupportImage, Supports, read_supports
from mmc_jax.tasks.fewshot_predictor import FewShotPredictor
from mmc_jax.tasks.voting import VOTING_RULES
from mmc_jax.weights.any_model import AnyStoredModel, load_any_model
from mmc_jax.weights.foundation_models import SAM2
from mmc_jax.weights.model_directory import PRETRAINED_DIRECTORY, StoredModel

if TYPE_CHECKING:
    from mmc_jax.media.video import Video


class Segmenter:
    """Segments what example masks show or a sentence describes, in every frame of a video."""

    def __init__(self, model: AnyStoredModel, dtype: str = "float32") -> None:
        check_choice("dtype", dtype, DTYPES)
        retain_freed_memory()
        self.config = model.config
        self._source, self._dtype = model.source, dtype
        # A text model's stored tensors are not kept, because they take a gigabyte.
        self._model = model if isinstance(model, StoredModel) else None
        if not isinstance(model, StoredModel):
            from mmc_jax.inference.sentence_segmenter import SentenceSegmenter

            self._sentence_segmenter = SentenceSegmenter(model, dtype)
        elif model.source != str(PRETRAINED_DIRECTORY):
            _ = self._predictor  # This validates the tensors. Tracking alone never needs them.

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
        config = self._get_fewshot_model().config
        check_choice("quality", quality, QUALITIES)
        check_choice("support_source", support_source, SUPPORT_SOURCES)
        stages = config.stages
        options = StageOptions(
            stages.refine if refine is None else refine,
            stages.track if track is None else track,
            QUALITIES[quality],
            support_source,
        )
        is_staged = options.refine or options.track
        if support_source == "own" and not options.track:
            raise InputError("Following the video's own masks needs tracking. Enable `track`.")
        if voting == "peak" and is_staged:
            raise InputError(
                "Refinement and tracking average the supports' probabilities. Omit `voting`, or "
                "disable `refine` and `track`."
            )
        is_matching = config.architecture.variant == "matching"
        voting = voting or ("mean" if is_matching else "peak")
        check_choice("voting", voting, VOTING_RULES)
        check_minimum("window_stride", window_stride, 1)
        window_length, frames = config.architecture.input_length, FrameSource(video)
        images = read_supports(supports, window_length, frames)
        images = [apply_prompts(self._sam_runner, x) if x.prompts else x for x in images]
        if frames.video and frames.video.fps and options.track and support_source != "other":
            frames.video = _include_masked_frames(frames.video, images, support_source == "own")
        # The papers' models see their supports whole, as in their reference code.
        detector = Detector(
            lambda: self._predictor,
            config.preprocessing,
            images,
            zoom_supports=is_matching,
            window_length=window_length,
        )
        runner = self._sam_runner if is_staged else None

        def detect(remaining: Iterable[np.ndarray]) -> Results:
            return zip(detector.segment(remaining, voting, window_stride))

        def segment(start: ResumePoint) -> Results:
            with _create_progress_bar(frames, start, show_progress) as progress:
                if runner is not None:
                    run = StagedRun(runner, detector, images, options, progress, start)
                    yield from zip(run.segment(frames, frames.is_reiterable))
                    return
                clip_length = math.lcm(self._predictor.clip_length, window_stride)
                for results in resume_in_clips(detect, frames, clip_length, start):
                    progress.update()
                    yield results

        labels = {i: images[0].labels.get(i, "") for i in detector.object_ids}
        return Segmentation(frames, labels, instances, partial(_hash_supports, images), segment)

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
        if self._model:
            raise InputError(
                f"The model {self._source} segments by example masks, not by sentence. Pass "
                "a MUTR or SOC model directory, which `convert` makes from a checkpoint."
            )
        from mmc_jax.inference.sub_videos import SubVideos

        frames, sub_videos = FrameSource(video), SubVideos(sampling, sub_video_length)
        sentences = [sentences] if isinstance(sentences, str) else list(sentences)
        texts = self._sentence_segmenter.encode_sentences(sentences)

        def segment(start: ResumePoint) -> Results:
            with _create_progress_bar(frames, start, show_progress) as progress:
                for results in self._sentence_segmenter.segment(frames, texts, sub_videos, start):
                    progress.update()
                    yield results

        return Segmentation(frames, {1: sentences[0]}, instances, partial(repr, sentences), segment)

    def _get_fewshot_model(self) -> StoredModel:
        if not self._model:
            raise InputError(
                f"The model {self._source} segments by sentence. Pass a sentence instead of "
                "supports."
            )
        return self._model

    @cached_property
    def _predictor(self) -> FewShotPredictor:
        model = self._get_fewshot_model()
        return FewShotPredictor(model.build_model(), model.config.preprocessing, self._dtype)

    @cached_property
    def _sam_runner(self) -> SamRunner:
        return SamRunner(SAM2.load(self._get_fewshot_model().config.stages.sam_size), self._dtype)


def _create_progress_bar(frames: FrameSource, start: ResumePoint, is_shown: bool) -> tqdm:
    return tqdm(
        None,
        "Segmenting",
        frames.count,
        unit="frame",
        initial=start.frame_index,
        disable=not is_shown,
    )


def _include_masked_frames(video: "Video", supports: list[SupportImage], force: bool) -> "Video":
    """If `fps` omitted a masked frame, its objects would be taken for classes."""
    matcher = FrameMatcher(supports, force)
    with suppress(IncompleteResult):  # It is raised again after the last result.
        for frame in type(video)(video.path, video.start, video.end):
            matcher.add_frame(frame.source_index, frame.pixels)
            if matcher.is_finished:
                break
    return video.include_frames(match.frame_index for match in matcher.matches.values())


def _hash_supports(supports: list[SupportImage]) -> str:
    digest = hashlib.sha256()
    for support in supports:
        digest.update((support.pixels if support.window is None else support.window).tobytes())
        digest.update(support.ids.tobytes())
    return digest.hexdigest()
