"""Segmenting what support masks show."""

import hashlib
import math
from collections.abc import Iterable
from functools import cached_property, partial

import numpy as np
from tqdm import tqdm

from mmc_jax.errors import InputError, check_choice, check_minimum
from mmc_jax.inference.detector import Detector, check_example_count
from mmc_jax.inference.results import Results, ResumePoint, resume_in_clips
from mmc_jax.inference.segmentation import Segmentation, create_progress_bar, report_progress
from mmc_jax.inference.tracking.frame_matching import include_masked_frames
from mmc_jax.inference.tracking.prompting import apply_prompts
from mmc_jax.inference.tracking.quality import QUALITIES
from mmc_jax.inference.tracking.sam import SamRunner
from mmc_jax.inference.tracking.staged_run import SUPPORT_SOURCES, StagedRun, StageOptions
from mmc_jax.media.frame_source import FrameSource
from mmc_jax.media.supports import SupportImage, Supports, read_supports
from mmc_jax.tasks.fewshot_predictor import FewShotPredictor
from mmc_jax.tasks.voting import VOTING_RULES
from mmc_jax.weights.foundation_models import SAM2
from mmc_jax.weights.model_directory import StoredModel


class SupportSegmenter:
    """Each network is built when it is first needed. Tracking alone never needs the model's."""

    def __init__(self, model: StoredModel, dtype: str) -> None:
        model.check_consistency()
        self._model, self._dtype = model, dtype
        self._is_matching = model.config.architecture.variant == "matching"

    def create_stage_options(
        self, quality: str, support_source: str, refine: bool | None, track: bool | None
    ) -> StageOptions:
        check_choice("quality", quality, QUALITIES)
        check_choice("support_source", support_source, SUPPORT_SOURCES)
        stages = self._model.config.stages
        refine = stages.refine if refine is None else refine
        track = stages.track if track is None else track
        if support_source == "own" and not track:
            raise InputError("Following the video's own masks needs tracking. Enable `track`.")
        return StageOptions(refine, track, QUALITIES[quality], support_source)

    def create_segmentation(
        self,
        frames: FrameSource,
        supports: Supports,
        options: StageOptions,
        voting: str | None,
        window_stride: int,
        instances: bool,
        show_progress: bool,
    ) -> Segmentation:
        """`Segmenter.segment_objects` describes the arguments."""
        is_staged, config = options.refine or options.track, self._model.config
        if voting == "peak" and is_staged:
            raise InputError(
                "Refinement and tracking average the supports' probabilities. Omit `voting`, or "
                "disable `refine` and `track`."
            )
        rule = voting or ("mean" if self._is_matching else "peak")
        check_choice("voting", rule, VOTING_RULES)
        check_minimum("window_stride", window_stride, 1)
        images = self._read_supports(supports, frames, options, show_progress)
        detector = Detector(
            lambda: self._predictor,
            config.preprocessing,
            images,
            zoom_supports=self._is_matching,  # The papers' models see their supports whole.
            window_length=config.architecture.input_length,
        )
        runner = self._sam_runner if is_staged else None

        def detect(remaining: Iterable[np.ndarray]) -> Results:
            return zip(detector.segment(remaining, rule, window_stride))

        def segment(start: ResumePoint) -> Results:
            with create_progress_bar(frames, start, show_progress) as progress:
                if runner is not None:
                    run = StagedRun(runner, detector, images, options, progress, start)
                    yield from zip(run.segment(frames, frames.is_reiterable))
                else:
                    length = math.lcm(self._predictor.clip_length, window_stride)
                    results = resume_in_clips(detect, frames, length, start)
                    yield from report_progress(results, progress)

        labels = {i: images[0].labels.get(i, "") for i in detector.object_ids}
        return Segmentation(frames, labels, instances, partial(_hash_supports, images), segment)

    def _read_supports(
        self, supports: Supports, frames: FrameSource, options: StageOptions, show_progress: bool
    ) -> list[SupportImage]:
        """Also adds the frames that they show to `frames`."""
        images = read_supports(supports, self._model.config.architecture.input_length, frames)
        check_example_count([x for x in images if x.origin != "video" or not options.follows])
        prompted = [index for index, image in enumerate(images) if image.prompts]
        is_hidden = not show_progress or len(prompted) < 2
        for index in tqdm(prompted, "Prompting", unit="image", disable=is_hidden):
            images[index] = apply_prompts(self._sam_runner, images[index])
        if frames.video and frames.video.fps and options.follows:
            force = options.support_source == "own"
            frames.video, images = include_masked_frames(frames.video, images, force)
        return images

    @cached_property
    def _predictor(self) -> FewShotPredictor:
        model = self._model
        return FewShotPredictor(model.build_model(), model.config.preprocessing, self._dtype)

    @cached_property
    def _sam_runner(self) -> SamRunner:
        return SamRunner(SAM2.load(self._model.config.stages.sam_size), self._dtype)


def _hash_supports(supports: list[SupportImage]) -> str:
    digest = hashlib.sha256()
    for support in supports:
        digest.update((support.pixels if support.window is None else support.window).tobytes())
        digest.update(support.ids.tobytes())
    return digest.hexdigest()
