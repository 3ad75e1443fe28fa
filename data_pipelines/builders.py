"""TFDS builders that store one record per frame, locally or on Apache Beam."""

import pickle
from collections.abc import Iterable, Iterator
from typing import Any

import tensorflow_datasets as tfds
from tqdm import tqdm

from mmc_jax.data_pipelines.annotations import Annotations, SourceVideo
from mmc_jax.data_pipelines.shards import ShardJob, create_features, write_shard
from mmc_jax.storage import get_file_size, remove_tree, to_path

SPLIT = "train"
MIN_SHARD_FRAMES = 1024  # About 100 MB at 720p. A shard holds whole videos.


class FrameBuilder(tfds.core.dataset_builder.FileReaderBuilder):
    """Frames and class masks. A subclass's name is its directory in the data directory.

    Shards are written independently and in order. TFDS's generator-based builder would shuffle
    them, in a buffer of up to 1 GB or through the whole Beam cluster.
    """

    VERSION = tfds.core.Version("1.0.0")

    def __init__(
        self,
        *,
        annotations: Annotations,
        metadata: dict[str, Any],
        beam_flags: list[str] | None = None,
        **kwargs: Any,
    ) -> None:
        self._annotations, self._metadata, self._beam_flags = annotations, metadata, beam_flags
        super().__init__(file_format="tfrecord", **kwargs)

    def _info(self) -> tfds.core.DatasetInfo:
        return tfds.core.DatasetInfo(
            builder=self,
            description="One record per frame, with a binary mask for each class in it.",
            features=create_features(),
            metadata=tfds.core.MetadataDict(self._metadata),
        )

    def _download_and_prepare(self, dl_manager: Any, download_config: Any = None) -> None:
        # Workers read their videos from files, because a Beam pipeline's own size is limited.
        job_directory = to_path(self.data_dir) / "jobs"
        job_directory.mkdir()
        lengths = []
        for index, videos in enumerate(_group_videos(self._annotations.videos)):
            (job_directory / str(index)).write_bytes(pickle.dumps(videos))
            lengths.append(sum(video.frame_count for _, video in videos))
        template = self._get_filename_template(SPLIT)
        paths = [to_path(path) for path in template.sharded_filepaths(len(lengths))]
        jobs = [
            ShardJob(job_directory / str(index), path, self._annotations.path)
            for index, path in enumerate(paths)
        ]
        if self._beam_flags is None:
            with tqdm(desc="Preparing", total=sum(lengths), unit="frame") as progress:
                for job in jobs:
                    write_shard(job, progress.update)
        else:
            from mmc_jax.data_pipelines.beam_runner import write_shards

            write_shards(jobs, self._beam_flags)
        remove_tree(job_directory)
        split = tfds.core.SplitInfo(SPLIT, lengths, sum(map(get_file_size, paths)), template)
        self.info.set_splits(tfds.core.SplitDict([split]))


class YoutubeVis(FrameBuilder):
    """Videos in YouTube-VIS layout."""


class Coco(FrameBuilder):
    """Images in COCO layout."""


class GeneratedVideos(FrameBuilder):
    """The quickstart's videos."""


class A2d(FrameBuilder):
    """The annotated frames of clips in A2D's layout, each with the frames that follow it."""

    name = "a2d"


class Davis(FrameBuilder):
    """Videos in DAVIS layout, with a class per palette index."""


class Mevis(FrameBuilder):
    """Videos in MeViS layout, with a mask per object. The metadata has their sentences."""


class RefYoutubeVos(FrameBuilder):
    """As `Mevis`, for Ref-YouTube-VOS."""


class RefDavis(FrameBuilder):
    """As `Mevis`, for Ref-DAVIS17."""


class GeneratedSentences(FrameBuilder):
    """Videos of look-alike discs, with sentences."""


class GeneratedMotion(FrameBuilder):
    """Clips whose actors differ in their motion."""


class GeneratedLooks(FrameBuilder):
    """Clips whose actors differ in their colour."""


BUILDERS = {builder.name: builder for builder in FrameBuilder.__subclasses__()}


def _group_videos(videos: Iterable[SourceVideo]) -> Iterator[list[tuple[int, SourceVideo]]]:
    group, frame_count = [], 0
    for index, video in enumerate(videos):
        group.append((index, video))
        frame_count += video.frame_count
        if frame_count >= MIN_SHARD_FRAMES:
            yield group
            group, frame_count = [], 0
    if group:
        yield group
