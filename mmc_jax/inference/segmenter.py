"""The Python interface for segmenting videos."""

from collections.abc import Iterator
from functools import cached_property
from typing import Self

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
from mmc_jax.weights.foundation_models import SAM2
from mmc_jax.weights.model_directory import PRETRAINED_DIRECTORY, StoredModel, load_model


class Segmenter:
    """Segments what a few example masks show, in every frame of a video."""

    def __init__(self, model: StoredModel, dtype: str = "float32") -> None:
        check_choice("dtype", dtype, DTYPES)
        retain_freed_memory()
        self.config = model.config
        self._model, self._dtype = model, dtype
        if model.source != str(PRETRAINED_DIRECTORY):
            _ = self._predictor  # This validates the tensors. Tracking alone never needs them.

    @classmethod
    def from_pretrained(cls, model: PathLike = "pretrained", *, dtype: str = "float32") -> Self:
        """Loads the pretrained model, or a model directory written by `train` or `convert`.

        `dtype` is "float32", or "bfloat16" for the operands of matrix products.
        """
        return cls(load_model(model), dtype)

    def segment_video(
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
        check_choice("quality", quality, QUALITIES)
        check_choice("support_source", support_source, SUPPORT_SOURCES)
        stages = self.config.stages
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
        is_matching = self.config.architecture.variant == "matching"
        voting = voting or ("mean" if is_matching else "peak")
        check_choice("voting", voting, VOTING_RULES)
        check_minimum("window_stride", window_stride, 1)
        window_length = self.config.architecture.input_length
        frames, support_images = FrameSource(video), list(read_supports(supports, window_length))
        # The papers' models see their supports whole, as in their reference code.
        detector = Detector(
            lambda: self._predictor,
            self.config.preprocessing,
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

    @cached_property
    def _predictor(self) -> FewShotPredictor:
        return FewShotPredictor(self._model.build_model(), self.config.preprocessing, self._dtype)

    @cached_property
    def _sam_runner(self) -> SamRunner:
        return SamRunner(SAM2.load(self.config.stages.sam_size), self._dtype)
