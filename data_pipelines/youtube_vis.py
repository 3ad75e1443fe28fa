"""Reading YouTube-VIS 2019 and 2021 as distributed: frames and one JSON file."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from mmc_jax.data_pipelines.annotation_tables import AnnotationTables
from mmc_jax.data_pipelines.annotations import (
    AnnotatedVideo,
    Annotations,
    check_frames_exist,
    find_first_file,
    parse_file_name,
)
from mmc_jax.errors import InputError, format_names
from mmc_jax.files import report_malformed_file

ANNOTATION_NAMES = ("train.json", "instances.json", "instances_train_sub.json")
CLASSES_2019 = (
    "person giant_panda lizard parrot skateboard sedan ape dog snake monkey hand rabbit duck cat "
    "cow fish train horse turtle bear motorbike giraffe leopard fox deer owl surfboard airplane "
    "truck zebra tiger elephant snowboard boat shark mouse frog eagle earless_seal tennis_racket"
)
_NO_MASKS_REMEDY = (
    "The few-shot folds come from the training split, because the validation and test files have "
    "no masks. Pass the training split as --source."
)


def identify_release(class_names: dict[int, str]) -> str:
    names = [class_names.get(class_id) for class_id in range(1, 41)]
    if len(class_names) == 40:
        if names == CLASSES_2019.split():
            return "YouTube-VIS 2019"
        if names[0] == "airplane":
            return "YouTube-VIS 2021"
    return "a custom dataset in YouTube-VIS layout"


def find_annotation_file(source: Path) -> Path:
    directories = [source, source / "train", source / "annotations"]
    if source.resolve().name == "train":
        directories.append(source.resolve().parent)
    candidates = [directory / name for directory in directories for name in ANNOTATION_NAMES]
    has_unscored_split = any(source.glob("valid*")) or any(source.glob("test*"))
    return find_first_file(source, candidates, _NO_MASKS_REMEDY if has_unscored_split else "")


def read_annotations(path: Path, source: Path) -> Annotations:
    report_errors = partial(
        report_malformed_file, path, "YouTube-VIS videos, annotations and categories"
    )
    with report_errors():
        tables = AnnotationTables(
            path, {"videos": "id", "annotations": "video_id", "categories": "id"}
        )
        entries = tables.read_all("videos")
        if not tables.has_elements("annotations") or not any(
            any(entry.get("segmentations") or []) for entry in tables.read_all("annotations")
        ):
            raise InputError(f"{path} has no masks. {_NO_MASKS_REMEDY}")
        class_names = {int(x["id"]): str(x["name"]) for x in tables.read_all("categories")}
        if tables.has_repeated_id("videos"):
            raise _create_repetition_error(path, "a video id")
        for entry in tables.read_unmatched("annotations", "videos"):
            raise _create_instance_error(entry, f"the unknown video_id {entry['video_id']!r}", path)
    frame_directory = _find_frame_directory(source)

    def read_videos() -> Iterator[AnnotatedVideo]:
        names: set[str] = set()
        with report_errors():
            for entry in entries:
                instances = [
                    _parse_instance(instance, class_names, len(entry["file_names"]), path)
                    for instance in tables.read_matching("annotations", entry["id"])
                ]
                video = _parse_video(entry, frame_directory, instances, path)
                if video.name in names:
                    raise _create_repetition_error(path, video.name)
                names.add(video.name)
                yield video

    videos = check_frames_exist(read_videos(), path)
    return Annotations(path, identify_release(class_names), class_names, videos)


def _find_frame_directory(source: Path) -> Path:
    candidates = [source / "train" / "JPEGImages", source / "JPEGImages"]
    for directory in candidates:
        if directory.is_dir():
            return directory
    raise InputError(
        f"Found no frames at {format_names(candidates)}. Extract the training frames there."
    )


def _parse_instance(
    entry: dict[str, Any], class_names: dict[int, str], frame_count: int, path: Path
) -> tuple[int, list[Any]]:
    class_id, segmentations = entry["category_id"], entry["segmentations"]
    if class_id not in class_names:
        raise _create_instance_error(entry, f"the unknown category_id {class_id!r}", path)
    if len(segmentations) != frame_count:
        problem = f"{len(segmentations)} segmentations for the {frame_count} frames of video"
        raise _create_instance_error(entry, f"{problem} {entry['video_id']}", path)
    return class_id, segmentations


def _create_instance_error(entry: dict[str, Any], problem: str, path: Path) -> InputError:
    return InputError(f"Annotation {entry.get('id')} in {path} has {problem}. Correct the file.")


def _parse_video(
    entry: dict[str, Any], frame_directory: Path, instances: list[Any], path: Path
) -> AnnotatedVideo:
    names = [parse_file_name(name, path) for name in entry["file_names"]]
    if not names:
        raise InputError(f"Video {entry['id']} in {path} has no file_names. Remove it.")
    name = str(names[0].parent) if names[0].parent.name else f"video_{int(entry['id'])}"
    stem, count = Counter(name.stem for name in names).most_common(1)[0]
    if count > 1:
        raise _create_repetition_error(path, f"{name}/{stem}")
    size = int(entry["height"]), int(entry["width"])
    return AnnotatedVideo(name, size, [frame_directory / str(name) for name in names], instances)


def _create_repetition_error(path: Path, repeated: str) -> InputError:
    return InputError(
        f"{path} repeats {repeated}. Give each video its own id and directory, and each frame its "
        "own stem."
    )
