"""Reading YouTube-VIS 2019 and 2021 as distributed: frames and one JSON file."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from mmc_jax.data_pipelines.annotations import (
    AnnotatedVideo,
    Annotations,
    find_first_file,
    parse_file_name,
    read_annotation_json,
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
    """Validates the file's structure and checks that every frame exists under `source`."""
    content = read_annotation_json(path)
    with report_malformed_file(path, "YouTube-VIS videos, annotations and categories"):
        entries = content["videos"]
        if not any(
            any(entry.get("segmentations") or []) for entry in content.get("annotations") or []
        ):
            raise InputError(f"{path} has no masks. {_NO_MASKS_REMEDY}")
        class_names = {int(entry["id"]): str(entry["name"]) for entry in content["categories"]}
        frame_counts = {entry["id"]: len(entry["file_names"]) for entry in entries}
        instances = defaultdict(list)
        for entry in content["annotations"]:
            _check_instance(entry, class_names, frame_counts, path)
            instances[entry["video_id"]].append((entry["category_id"], entry["segmentations"]))
        frame_directory = _find_frame_directory(source)
        videos = [
            _parse_video(entry, frame_directory, instances[entry["id"]], path)
            for entry in sorted(entries, key=lambda entry: entry["id"])
        ]
    _check_videos(videos, len(frame_counts), path)
    return Annotations(path, identify_release(class_names), class_names, videos)


def _find_frame_directory(source: Path) -> Path:
    candidates = [source / "train" / "JPEGImages", source / "JPEGImages"]
    for directory in candidates:
        if directory.is_dir():
            return directory
    raise InputError(
        f"Found no frames at {format_names(candidates)}. Extract the training frames there."
    )


def _check_instance(
    entry: dict[str, Any], class_names: dict[int, str], frame_counts: dict[int, int], path: Path
) -> None:
    if entry["category_id"] not in class_names:
        problem = f"the unknown category_id {entry['category_id']!r}"
    elif entry["video_id"] not in frame_counts:
        problem = f"the unknown video_id {entry['video_id']!r}"
    elif len(entry["segmentations"]) != frame_counts[entry["video_id"]]:
        problem = (
            f"{len(entry['segmentations'])} segmentations for the "
            f"{frame_counts[entry['video_id']]} frames of video {entry['video_id']}"
        )
    else:
        return
    raise InputError(f"Annotation {entry.get('id')} in {path} has {problem}. Correct the file.")


def _parse_video(
    entry: dict[str, Any], frame_directory: Path, instances: list[Any], path: Path
) -> AnnotatedVideo:
    names = [parse_file_name(name, path) for name in entry["file_names"]]
    if not names:
        raise InputError(f"Video {entry['id']} in {path} has no file_names. Remove it.")
    name = str(names[0].parent) if names[0].parent.name else f"video_{int(entry['id'])}"
    size = int(entry["height"]), int(entry["width"])
    return AnnotatedVideo(name, size, [frame_directory / name for name in names], instances)


def _check_videos(videos: list[AnnotatedVideo], id_count: int, path: Path) -> None:
    names = Counter(video.name for video in videos)
    names.update(f"{video.name}/{frame.stem}" for video in videos for frame in video.frame_paths)
    duplicates = [name for name, count in names.items() if count > 1]
    if duplicates or id_count != len(videos):
        raise InputError(
            f"{path} repeats {format_names(duplicates) or 'a video id'}. Give each video its own "
            "id and directory, and each frame its own stem."
        )
