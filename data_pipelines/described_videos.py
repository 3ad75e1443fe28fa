"""What the referring datasets share: videos with sentences, whose masks are stored by object."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmc_jax.data_pipelines.annotations import Annotations, SourceFrame, parse_file_name
from mmc_jax.data_pipelines.image_encoding import read_encoded_image
from mmc_jax.data_pipelines.index_masks import check_mask_size, open_index_mask, split_ids
from mmc_jax.errors import InputError
from mmc_jax.files import compute_sha256, read_json, report_malformed_file
from mmc_jax.media.run_length import decode_segmentation
from mmc_jax.tasks.expressions import DescribedVideo, Expression, Split

META_FILENAME = "meta_expressions.json"


class ObjectVideo(NamedTuple):
    """Its masks are run lengths by object id, or palette PNGs, or absent."""

    name: str
    frame_paths: list[Path]
    run_lengths: Mapping[int, list[Any]] = {}
    mask_paths: Sequence[Path] = ()

    @property
    def frame_count(self) -> int:
        return len(self.frame_paths)

    def list_readers(self, annotation_path: Path) -> list[Callable[[], list[SourceFrame]]]:
        return [partial(self._read_frame, index) for index in range(self.frame_count)]

    def _read_frame(self, index: int) -> list[SourceFrame]:
        path, masks = self.frame_paths[index], {}
        image, size = read_encoded_image(path)
        for object_id, segmentations in self.run_lengths.items():
            try:
                if segmentations[index]:
                    masks[object_id] = decode_segmentation(segmentations[index], size)
            except ValueError as error:
                raise InputError(
                    f"mask_dict.json has an invalid mask for {path}: {error}. Download it again."
                ) from error
        if self.mask_paths:
            if not (mask_path := self.mask_paths[index]).exists():
                raise InputError(f"{path} has no mask at {mask_path}. Extract the whole archive.")
            check_mask_size(mask_path, ids := np.asarray(open_index_mask(mask_path)), path, size)
            masks = split_ids(ids, (0,))
        return [SourceFrame(path.stem, size, image, masks)]


class SourceSplit(NamedTuple):
    name: str
    has_masks: bool
    # Each video's name, its sentences, and a function that reads the rest when it is needed.
    videos: list[tuple[str, list[Expression], Callable[[], ObjectVideo]]]


def create_annotations(
    path: Path, release: str, benchmark: str, splits: list[SourceSplit]
) -> Annotations:
    """Every split's videos go into one dataset, whose metadata tells them apart."""
    described, video_count = {}, 0
    for name, has_masks, videos in splits:
        entries = [DescribedVideo(i, x[0], x[1]) for i, x in enumerate(videos, video_count)]
        described[name], video_count = Split(name, has_masks, entries), video_count + len(videos)
    source_videos = (read_video() for split in splits for _, _, read_video in split.videos)
    return Annotations(
        path, release, {}, source_videos, {"benchmark": benchmark, "splits": described}
    )


def hash_files(paths: Iterable[Path]) -> str:
    hashes = [(path.parent.name, compute_sha256(path)) for path in paths if path.exists()]
    return hashlib.sha256(repr(hashes).encode()).hexdigest()


def read_meta_expressions(
    path: Path, id_field: str | None
) -> Iterator[tuple[str, list[str], list[tuple[str, str, list[str]]]]]:
    """Yields each video's name and sorted frames, and its sentences with their `id_field`."""
    expected = f"{META_FILENAME} as distributed: videos with frames and expressions"
    with report_malformed_file(path, expected):
        for name, video in sorted(read_json(path)["videos"].items()):
            sentences = []
            for key, entry in video["expressions"].items():
                ids = entry[id_field] if id_field else []
                ids = [str(x) for x in (ids if isinstance(ids, list) else [ids])]
                sentences.append((check_name(key, path), entry["exp"].strip(), ids))
                if not sentences[-1][1]:
                    raise ValueError(f"the expression {key} of the video {name} is empty")
            frames = sorted(check_name(frame, path) for frame in video["frames"])
            if not frames or len(set(frames)) < len(frames):
                raise ValueError(f"the video {name} has no frames, or a repeated one")
            if sentences:
                yield check_name(name, path), frames, sentences


def check_name(name: str, path: Path) -> str:
    """A name becomes one level of a submission's paths."""
    if parse_file_name(name, path).parts != (name,):
        raise InputError(f"{path} has the name {name!r}, which is no plain file name. Correct it.")
    return name
