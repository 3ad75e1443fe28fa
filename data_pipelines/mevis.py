"""Reading MeViS as it is distributed: per split, frames and two JSON files."""

from functools import cache, partial
from pathlib import Path

from mmc_jax.data_pipelines.annotation_tables import AnnotationTables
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

MASK_FILENAME = "mask_dict.json"
EXPRESSION_COUNTS_2023 = {"train": 23051, "valid_u": 793, "valid": 2236, "test": 2490}


def find_annotation_file(source: Path) -> Path:
    directories = [*(source / name for name in EXPRESSION_COUNTS_2023), source]
    return find_first_file(source, [directory / META_FILENAME for directory in directories])


def compute_fingerprint(path: Path, source: Path) -> str:
    paths = _find_splits(path, source).values()
    return hash_files(x for meta in paths for x in (meta, meta.with_name(MASK_FILENAME)))


def read_annotations(path: Path, source: Path) -> Annotations:
    splits = [_read_split(*item) for item in _find_splits(path, source).items()]
    is_original = all(
        sum(len(expressions) for _, expressions, _ in split.videos)
        == EXPRESSION_COUNTS_2023[split.name]
        for split in splits
    )
    release = "MeViS 2023" if is_original else "a dataset in MeViS layout, not the 2023 release"
    return create_annotations(path, release, "mevis", splits)


def _find_splits(path: Path, source: Path) -> dict[str, Path]:
    """A source that is itself one split is named by its directory, or else is `train`."""
    paths = {name: source / name / META_FILENAME for name in EXPRESSION_COUNTS_2023}
    if path in paths.values():
        return {name: path for name, path in paths.items() if path.exists()}
    name = path.resolve().parent.name
    return {name if name in paths else "train": path}


def _read_split(name: str, path: Path) -> SourceSplit:
    mask_path = path.with_name(MASK_FILENAME)
    has_masks = mask_path.exists()
    if name in ("train", "valid_u") and not has_masks:
        raise InputError(
            f"{mask_path} does not exist, but the split {name} has masks. Download it."
        )

    @cache
    def get_masks() -> AnnotationTables:
        with report_malformed_file(mask_path, "lists of run lengths by annotation id"):
            return AnnotationTables(mask_path)

    def read_video(video: str, frames: list[str], object_ids: dict[str, int]) -> ObjectVideo:
        run_lengths = {}
        for annotation_id, object_id in object_ids.items():
            run_lengths[object_id] = list(get_masks().read_matching(annotation_id, 0))
            if len(run_lengths[object_id]) != len(frames):
                raise InputError(
                    f"{mask_path} has {len(run_lengths[object_id])} masks for the annotation "
                    f"{annotation_id}, but its video {video} has {len(frames)} frames in {path}. "
                    "Use the files of one release and split."
                )
        return ObjectVideo(
            video, [path.parent / "JPEGImages" / video / f"{x}.jpg" for x in frames], run_lengths
        )

    videos: list = []
    for video, frames, sentences in read_meta_expressions(path, "anno_id" if has_masks else None):
        annotation_ids = dict.fromkeys(x for _, _, ids in sentences for x in ids)
        object_ids = {annotation_id: index for index, annotation_id in enumerate(annotation_ids, 1)}
        expressions = [
            Expression(key, text, [object_ids[x] for x in ids]) for key, text, ids in sentences
        ]
        videos.append((video, expressions, partial(read_video, video, frames, object_ids)))
    return SourceSplit(name, has_masks, videos)
