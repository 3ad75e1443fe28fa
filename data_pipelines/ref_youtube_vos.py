"""Reading Ref-YouTube-VOS as it is distributed, in either of its releases."""

from functools import partial
from pathlib import Path

from mmc_jax.data_pipelines.annotations import Annotations, find_first_file
from mmc_jax.data_pipelines.described_videos import (
    META_FILENAME,
    ObjectVideo,
    SourceSplit,
    create_annotations,
    hash_files,
    read_meta_expressions,
)
from mmc_jax.errors import InputError
from mmc_jax.files import report_malformed_file
from mmc_jax.tasks.expressions import Expression

SPLITS = ("train", "valid")
OLD_VALIDATION_COUNT = 507  # Videos, of which the test split later took 305.


def _get_meta_path(source: Path, split: str) -> Path:
    return source / "meta_expressions" / split / META_FILENAME


def find_annotation_file(source: Path) -> Path:
    return find_first_file(source, [_get_meta_path(source, split) for split in SPLITS])


def compute_fingerprint(path: Path, source: Path) -> str:
    return hash_files(_get_meta_path(source, x) for x in (*_list_splits(source), "test"))


def read_annotations(path: Path, source: Path) -> Annotations:
    if not (names := _list_splits(source)):
        raise InputError(
            f"{source} has no train/JPEGImages or valid/JPEGImages. Extract the frames there."
        )
    splits = [_read_split(source, name) for name in names]
    return create_annotations(path, "Ref-YouTube-VOS", "ref_youtube_vos", splits)


def _list_splits(source: Path) -> list[str]:
    """The sentences of every split come in one archive, so its frames say which to read."""
    return [
        x
        for x in SPLITS
        if _get_meta_path(source, x).exists() and (source / x / "JPEGImages").exists()
    ]


def _read_split(source: Path, name: str) -> SourceSplit:
    path = _get_meta_path(source, name)
    test_path = _get_meta_path(source, "test")
    has_masks = name == "train"
    entries = list(read_meta_expressions(path, "obj_id" if has_masks else None))
    if name == "valid" and test_path.exists():
        test_videos = {video for video, _, _ in read_meta_expressions(test_path, None)}
        entries = [entry for entry in entries if entry[0] not in test_videos]
    elif name == "valid" and len(entries) == OLD_VALIDATION_COUNT:
        raise InputError(
            f"{path} lists {len(entries)} videos, and only {test_path} says which 202 count. Add "
            "it."
        )
    videos: list = []
    for video, frames, sentences in entries:
        with report_malformed_file(path, "integer object ids"):
            expressions = [
                Expression(key, text, list(map(int, ids))) for key, text, ids in sentences
            ]
        frame_paths = [source / name / "JPEGImages" / video / f"{x}.jpg" for x in frames]
        mask_paths = [
            source / name / "Annotations" / video / f"{x}.png" for x in frames if has_masks
        ]
        videos.append(
            (video, expressions, partial(ObjectVideo, video, frame_paths, {}, mask_paths))
        )
    return SourceSplit(name, has_masks, videos)
