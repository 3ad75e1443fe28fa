"""The Python interface for segmenting videos."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from tqdm import tqdm

from mmc_jax.allocator import retain_freed_memory
from mmc_jax.errors import InputError, check_choice, check_minimum
from mmc_jax.inference.detector import Detector
from mmc_jax.inference.tracking.quality import QUALITIES
from mmc_jax.inference.tracking.sam import SamRunner
from mmc_jax.inference.tracking.staged_run import SUPPORT_SOURCES, StagedRun, StageOptions
from mmc_jax.layers.computation import DTYPES
from mmc_jax.media.frame_source import FrameSource, VideoLike
from mmc_jax.media.supports import PathLike, Supports, read_supports
from mmc_jax.tasks.fewshot_predictor import FewShotPredictor
from mmc_jax.tasks.voting import VOTING_RULES
from mmc_jax.weights.any_model import AnyStoredModel, load_any_model
from mmc_jax.weights.foundation_models import SAM2
from mmc_jax.weights.model_directory import PRETRAINED_DIRECTORY, StoredModel

if TYPE_CHECKING:
    from mmc_jax.inference.sentence_segmenter import SentenceMasks


class Segmenter:
    """Segments what example masks show or a sentence describes, in every frame of a video."""

    def __init__(self, model: AnyStoredModel, dtype: str = "float32") -> None:
        check_choice("dtype", dtype, DTYPES)
        retain_freed_memory()
        self.config = model.config
        self._model, self._dtype = model, dtype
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
        quality: str = "default",
        support_source: str = "auto",
        refine: bool | None = None,
        track: bool | None = None,
        voting: str | None = None,
        window_stride: int = 1,
        show_progress: bool = False,
    ) -> Iterator[np.ndarray]:
        """Returns an iterator of one uint8 array of object ids per frame, at the frame's size.

        Args:
            video: The path of a video file, frame directory or image; a uint8 RGB array of shape
                (time, height, width, 3) or (height, width, 3); a list of frames; or any other
                iterable of frames, which is consumed once and at most 32 frames ahead.
            supports: The path of a support directory, or (image, mask) pairs of paths or arrays,
                with clips in place of images for an actor/action model.
                They are validated before this method returns.
            text: For a text model, a sentence in place of `supports`. Its objects get the id 1.
                `segment_sentences` has its options.
            quality: "fast", "default" or "accurate", for refinement and tracking.
            support_source: "own" if the supports are frames of `video`, whose objects are then
                followed; "other" if they show a class; "auto" to decide from their pixels.
            refine: Whether SAM 2.1 sharpens the masks. None uses the model's setting.
            track: Whether SAM 2.1 tracks the masks. None uses the model's setting.
            voting: How supports are combined when neither stage runs: "peak" or "mean". None is
                "mean" for the matching model and "peak" for the others.
            window_stride: For an actor/action model, the frames that share one window's motion
                features, when neither stage runs.
            show_progress: Whether to show a progress bar.
        """
        if (supports is None) == (text is None):
            raise InputError("Pass either `supports` or `text`.")
        if supports is None:
            frames_and_masks = self.segment_sentences(video, [text], show_progress=show_progress)  # type: ignore[list-item]
            return (masks[0] for masks, _ in frames_and_masks)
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
        window_length = config.architecture.input_length
        frames, support_images = FrameSource(video), list(read_supports(supports, window_length))
        # The papers' models see their supports whole, as in their reference code.
        detector = Detector(
            lambda: self._predictor,
            config.preprocessing,
            support_images,
            zoom_supports=is_matching,
            window_length=window_length,
        )
        runner = self._sam_runner if is_staged else None

        def generate_ids() -> Iterator[np.ndarray]:
            with tqdm(
                desc="Segmenting", total=frames.count, unit="frame", disable=not show_progress
            ) as progress:
                if runner is not None:
                    run = StagedRun(runner, detector, support_images, options, progress)
                    yield from run.segment(frames, frames.is_reiterable)
                    return
                for ids in detector.predict_ids(frames, voting, window_stride):
                    progress.update()
                    yield ids

        return generate_ids()

    def segment_sentences(
        self,
        video: VideoLike,
        sentences: Sequence[str],
        *,
        sampling: str = "continuous",
        sub_video_length: int = 30,
        show_progress: bool = False,
    ) -> Iterator["SentenceMasks"]:
        """Returns an iterator of each frame's masks and confidences, one of each per sentence.

        Args:
            video: As in `segment_video`.
            sentences: They share all work that depends only on the video.
            sampling: How the video is split: "continuous", which streams; "non_continuous", whose
                sub-videos interleave; or "none", which chooses one query for the whole video.
            sub_video_length: The frames that the model sees together. Memory follows it.
            show_progress: Whether to show a progress bar.
        """
        if isinstance(self._model, StoredModel):
            raise InputError(
                f"The model {self._model.source} segments by example masks, not by sentence. Pass "
                "a MUTR or SOC model directory, which `convert` makes from a checkpoint."
            )
        from mmc_jax.inference.sentence_segmenter import create_masks
        from mmc_jax.inference.sub_videos import SubVideos

        frames, sub_videos = FrameSource(video), SubVideos(sampling, sub_video_length)
        sentences = [sentences] if isinstance(sentences, str) else list(sentences)
        results = self._sentence_segmenter.predict_logits(frames, sentences, sub_videos)
        return map(
            create_masks,
            tqdm(results, "Segmenting", frames.count, unit="frame", disable=not show_progress),
        )

    def _get_fewshot_model(self) -> StoredModel:
        if not isinstance(self._model, StoredModel):
            raise InputError(
                f"The model {self._model.source} segments by sentence. Pass a sentence instead of "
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
