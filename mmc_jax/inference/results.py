"""What segmenting yields for one frame, and where it can resume."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

RESUME_INTERVAL = 32  # In frames.


class ResumePoint(NamedTuple):
    """Everything beside the inputs that the frames from `frame_index` on depend on."""

    frame_index: int = 0
    arrays: Mapping[str, np.ndarray] = {}


class FrameObject(NamedTuple):
    class_id: int  # The id in the supports. It differs from the object's own only for instances.
    confidence: float
    is_followed: bool = False  # Whether it is one object of the video, and no class.


class FrameResult(NamedTuple):
    ids: np.ndarray  # uint8 (height, width), with 0 for background.
    objects: dict[int, FrameObject]  # By id. An absent object may be left out.
    resume_point: ResumePoint | None = None  # Some frames have one for the frame after them.


class SentenceMasks(NamedTuple):
    """One frame's results, in the order of the sentences."""

    masks: np.ndarray  # uint8 (sentence, height, width), with 1 for the described objects.
    confidences: np.ndarray  # The probability of the chosen query. No threshold is applied to it.

    @classmethod
    def from_results(cls, results: Sequence[FrameResult]) -> "SentenceMasks":
        confidences = [next(iter(result.objects.values())).confidence for result in results]
        return cls(np.array([result.ids for result in results]), np.array(confidences))


type Results = Iterator[Sequence[FrameResult]]  # Per frame, one for each sentence or only one.


def resume_in_clips[T](
    segment: Callable[[Iterable[T]], Results],
    frames: Iterable[T],
    clip_length: int,
    start: ResumePoint,
) -> Results:
    """Makes `segment` resumable, given that a clip's results depend on no earlier frame."""
    interval = clip_length * math.ceil(RESUME_INTERVAL / clip_length)
    results = segment(islice(frames, start.frame_index, None))
    for count, (first, *others) in enumerate(results, start.frame_index + 1):
        yield first._replace(resume_point=None if count % interval else ResumePoint(count)), *others
