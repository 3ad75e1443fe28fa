"""One video's pass through the few-shot network and the SAM 2.1 stages."""

import math
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from tqdm import tqdm

from mmc_jax.errors import format_names
from mmc_jax.inference.detector import Detector
from mmc_jax.inference.label_map import LabelMap
from mmc_jax.inference.results import RESUME_INTERVAL, FrameResult, ResumePoint
from mmc_jax.inference.tracking.class_tracking import ClassTracker, list_keyframes
from mmc_jax.inference.tracking.frame_matching import FrameMatcher
from mmc_jax.inference.tracking.instance_tracking import InstanceTracker
from mmc_jax.inference.tracking.quality import Quality
from mmc_jax.inference.tracking.refinement import Detection, convert_to_detection, refine
from mmc_jax.inference.tracking.sam import MAX_LOGIT, SamFrame, SamRunner, resize_map
from mmc_jax.inference.tracking.zoomed_track import MAX_ZOOM
from mmc_jax.layers.resize import Size
from mmc_jax.media.supports import SupportImage
from mmc_jax.tasks.fewshot_predictor import Canvas

WINDOW_LENGTH = RESUME_INTERVAL  # The most frames that are read ahead of the output.
MAX_ZOOMED_OBJECTS = 4  # More are faster when they share the features of the whole frame.
SUPPORT_SOURCES = ("auto", "own", "other")


@dataclass(frozen=True)
class StageOptions:
    refine: bool
    track: bool
    quality: Quality
    support_source: str

    @property
    def follows(self) -> bool:
        """Whether an object with a mask on a frame of the video is followed as an instance."""
        return self.track and self.support_source != "other"


class _Frame(NamedTuple):
    sam: SamFrame
    detector_canvas: Canvas | None


class StagedRun:
    """An object with a mask on a frame of the video is one instance. Any other is a class."""

    def __init__(
        self,
        runner: SamRunner,
        detector: Detector,
        supports: Sequence[SupportImage],
        options: StageOptions,
        progress: tqdm,
        start: ResumePoint,
    ) -> None:
        self._start = start
        self._runner, self._detector, self._supports = runner, detector, supports
        self._options, self._progress = options, progress
        self._searched = supports if options.follows else []
        self._matcher = FrameMatcher(self._searched, force=options.support_source == "own")
        self._zooms = len(detector.object_ids) <= MAX_ZOOMED_OBJECTS
        self._input_size: Size | None = None
        self._instances: dict[int, InstanceTracker] = {}
        self._reported_indices: set[int] = set()

    def segment(self, frames: Iterable[np.ndarray], is_reiterable: bool) -> Iterator[FrameResult]:
        """Yields each frame's result. Reiterable frames are read up to three times."""
        with tempfile.TemporaryDirectory(prefix="mmc-") as name:
            self._instances = {
                i: InstanceTracker(i, Path(name, str(i)), self._options.quality, self._zooms)
                for i in self._detector.object_ids
            }
            if is_reiterable:
                self._search_frames(frames)
                self._warn_of_omitted_frames()
                self._track_backwards(self._read_in_reverse(frames, Path(name)))
            for window in self._read_windows(frames, is_searching=not is_reiterable):
                if not is_reiterable:
                    self._track_backwards(frame.sam for frame in reversed(window))
                if window[0].sam.index == self._start.frame_index:
                    self._restore_tracks(window[0].sam)
                yield from self._segment_window(window)

    def _create_resume_point(self, frame_index: int) -> ResumePoint:
        """Classes have no state between windows."""
        states = {object_id: tracker.get_state() for object_id, tracker in self._instances.items()}
        return ResumePoint(
            frame_index,
            {f"{i}_{n}": x for i, arrays in states.items() for n, x in enumerate(arrays)},
        )

    def _restore_tracks(self, frame: SamFrame) -> None:
        for object_id, tracker in self._instances.items():
            if arrays := [
                x for name, x in self._start.arrays.items() if name.startswith(f"{object_id}_")
            ]:
                tracker.set_state(arrays, frame)

    def _list_class_ids(self) -> list[int]:
        return [object_id for object_id, tracker in self._instances.items() if not tracker.masks]

    def _search_frames(self, frames: Iterable[np.ndarray]) -> None:
        if not self._matcher.is_finished:
            for index, pixels in enumerate(frames):
                self._matcher.add_frame(index, pixels)
                if self._matcher.is_finished:
                    break
        self._assign_masks()

    def _warn_of_omitted_frames(self) -> None:
        masked_ids = {i for x in self._searched if x.origin == "video" for i in x.object_ids}
        if object_ids := sorted(masked_ids.intersection(self._list_class_ids())):
            warnings.warn(
                f"Object {format_names(object_ids)} has no mask from the start to the end of this "
                "part of the video, so every member of its class is marked.",
                stacklevel=1,
            )

    def _assign_masks(self) -> None:
        for tracker in self._instances.values():
            tracker.masks = {}
        for support_index, (frame_index, _) in self._matcher.matches.items():
            support = self._supports[support_index]
            for object_id in support.object_ids:
                self._instances[object_id].masks[frame_index] = support.ids

    def _get_input_size(self, pixels: np.ndarray) -> Size:
        """The video's first frame decides it."""
        self._input_size = self._input_size or self._options.quality.get_input_size(
            pixels.shape[:2]
        )
        return self._input_size

    def _create_frame(self, index: int, pixels: np.ndarray) -> SamFrame:
        size = pixels.shape[:2]
        # Only the resolution that tracking can use is kept.
        kept_size = input_size = self._get_input_size(pixels)
        if self._zooms and not self._list_class_ids():
            scale = min(MAX_ZOOM * self._options.quality.crop_length / max(size), 1)
            kept_size = math.ceil(size[0] * scale), math.ceil(size[1] * scale)
        image = Image.fromarray(pixels).resize(kept_size[::-1], Image.Resampling.BILINEAR)
        report = partial(self._report, index)
        return SamFrame(self._runner, index, size, image, input_size, on_encoded=report)

    def _report(self, index: int) -> None:
        """Counts a frame when it is first encoded or output, whichever pass does that."""
        if index not in self._reported_indices:
            self._reported_indices.add(index)
            self._progress.update()

    def _read_in_reverse(self, frames: Iterable[np.ndarray], directory: Path) -> Iterator[SamFrame]:
        """Yields the frames that backward tracking needs. They wait on disk, as JPEG files."""
        trackers = self._instances.values()
        last_index = max((max(tracker.masks) for tracker in trackers if tracker.masks), default=0)
        indices = []
        for index, pixels in zip(range(last_index + 1 if last_index else 0), frames, strict=False):
            self._get_input_size(pixels)
            if index >= self._start.frame_index and any(
                x.needs_backward_step(index) for x in trackers
            ):
                image = self._create_frame(index, pixels).image
                image.save(directory / f"{index}.jpg", quality=95, subsampling=0)
                indices.append(index)
        for index in reversed(indices):
            with Image.open(path := directory / f"{index}.jpg") as image:
                pixels = np.asarray(image)
            path.unlink()
            yield self._create_frame(index, pixels)

    def _track_backwards(self, frames: Iterable[SamFrame]) -> None:
        for frame in frames:
            for tracker in self._instances.values():
                if tracker.needs_backward_step(frame.index):
                    tracker.step_backward(frame)

    def _read_windows(
        self, frames: Iterable[np.ndarray], is_searching: bool
    ) -> Iterator[list[_Frame]]:
        """A window is a single frame unless later frames can change its result."""
        window = []
        for index, (pixels, get_canvas) in enumerate(self._detector.pair_with_canvases(frames)):
            self._get_input_size(pixels)
            if index < self._start.frame_index:
                continue
            if is_searching and not self._matcher.is_finished:
                earlier_matches = dict(self._matcher.matches)
                self._matcher.add_frame(index, pixels)
                if self._matcher.matches != earlier_matches:
                    self._assign_masks()
            has_classes = bool(self._list_class_ids())
            canvas = get_canvas() if has_classes else None
            window.append(_Frame(self._create_frame(index, pixels), canvas))
            is_open = has_classes or (is_searching and not self._matcher.is_finished)
            if len(window) == WINDOW_LENGTH or not (is_open and self._options.track):
                yield window
                window = []
        if window:
            yield window

    def _segment_window(self, window: list[_Frame]) -> Iterator[FrameResult]:
        class_logits = self._segment_classes(window)
        for position, (frame, _) in enumerate(window):
            labels = LabelMap(frame.size)
            for object_id, tracker in self._instances.items():
                tracked = (
                    (frame, class_logits[object_id][position])
                    if object_id in class_logits
                    else tracker.step_forward(frame)
                )
                if tracked is None:  # The user's own mask outranks every prediction.
                    margins = resize_map(
                        tracker.get_mask(frame.index) - np.float32(0.5), frame.size
                    )
                    labels.add_object(object_id, 4 * MAX_LOGIT * margins)
                elif tracked[1].max() > 0:
                    pixels, logits = tracked[0].upsample_logits(tracked[1])
                    labels.add_object(object_id, logits, pixels)
            self._report(frame.index)
            self._reported_indices.remove(frame.index)
            result = labels.create_result(self._instances.keys() - class_logits.keys())
            if (frame.index + 1) % WINDOW_LENGTH == 0:
                result = result._replace(resume_point=self._create_resume_point(frame.index + 1))
            yield result

    def _segment_classes(self, window: list[_Frame]) -> dict[int, list[np.ndarray]]:
        if not (class_ids := self._list_class_ids()):
            return {}
        options, frames = self._options, [frame.sam for frame in window]
        positions = list_keyframes(len(window), options.quality.detection_interval)
        keyframes = [(window[i].detector_canvas, frames[i].size) for i in positions]
        maps = list(
            self._detector.predict_probabilities(keyframes, class_ids, frames[0].logit_size)
        )
        detect: Callable[[SamFrame, np.ndarray], Detection] = (
            refine if options.refine else lambda _, x: convert_to_detection(x)
        )
        if not options.track:
            return {i: [detect(frames[0], maps[0][i]).logits] for i in class_ids}
        return {
            i: ClassTracker(
                frames,
                {p: x[i] for p, x in zip(positions, maps, strict=True)},
                detect,
                options.quality,
            ).track()
            for i in class_ids
        }
