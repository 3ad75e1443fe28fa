"""A video with validated supports or sentences, ready to be segmented."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from tqdm import tqdm

from mmc_jax.inference.instances import InstanceLinker
from mmc_jax.inference.results import FrameResult, Results, ResumePoint
from mmc_jax.media.frame_source import FrameSource


@dataclass(frozen=True)
class Segmentation:
    """An iterable of each frame's result."""

    frames: FrameSource
    labels: Mapping[int, str]  # Every id of the supports. One without a name has "".
    instances: bool
    compute_fingerprint: Callable[[], str]  # Of the supports or sentences.
    # Yields the results from a resume point on, before their classes are split into instances.
    segment: Callable[[ResumePoint], Results]

    def __iter__(self) -> Iterator[FrameResult]:
        return (results[0] for results in self.finish_results(self.segment(ResumePoint())))

    def finish_results(self, frames: Results) -> Results:
        """Takes the results of `segment`, from the first frame on."""
        linkers: list[InstanceLinker] = []
        for results in frames:
            if self.instances:
                linkers = linkers or [InstanceLinker(list(self.labels)) for _ in results]
                results = [x.split_classes(y) for x, y in zip(linkers, results, strict=True)]
            yield results
        self.frames.check_complete()


def create_progress_bar(frames: FrameSource, start: ResumePoint, is_shown: bool) -> tqdm:
    options = {"unit": "frame", "initial": start.frame_index, "disable": not is_shown}
    return tqdm(desc="Segmenting", total=frames.count, **options)


def report_progress(frames: Results, progress: tqdm) -> Results:
    for results in frames:
        progress.update()
        yield results
