"""Reading instance masks in COCO's layout: images and one JSON file."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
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
from mmc_jax.storage import is_file

ANNOTATION_NAMES = (
    "instances.json",
    "instances_train2017.json",
    "instances_train2014.json",
    "instances_default.json",  # CVAT's.
    "result.json",  # Label Studio's.
    "_annotations.coco.json",  # Roboflow's.
)


def find_annotation_file(source: Path) -> Path:
    directories = (source, source / "annotations")
    return find_first_file(source, [d / name for d in directories for name in ANNOTATION_NAMES])


def read_annotations(path: Path, source: Path) -> Annotations:
    """Each image becomes a video named by its id.

    COCO's category ids have gaps, so classes are renumbered from 1 in id order. The folds are then
    those of COCO-20i.
    """
    report_errors = partial(report_malformed_file, path, "COCO images, annotations and categories")
    with report_errors():
        tables = AnnotationTables(
            path, {"images": "id", "annotations": "image_id", "categories": "id"}
        )
        categories = [(entry["id"], str(entry["name"])) for entry in tables.read_all("categories")]
        class_ids = {category: index for index, (category, _) in enumerate(categories, 1)}
        if tables.has_repeated_id("images") or tables.has_repeated_id("categories"):
            raise InputError(f"{path} repeats an image id or a category id. Make them unique.")
        names = [
            str(parse_file_name(x["file_name"], path))
            for x in islice(tables.read_all("images"), 100)
        ]
        if not tables.has_elements("annotations"):
            raise InputError(f"{path} has no masks. Use a file of instance masks.")
        for entry in tables.read_unmatched("annotations", "images"):
            raise _create_unknown_id_error(entry, path)
    directory = _find_image_directory(source, path, names)

    def parse_instance(entry: dict[str, Any]) -> tuple[int, list[Any]]:
        if entry["category_id"] not in class_ids:
            raise _create_unknown_id_error(entry, path)
        if not entry.get("segmentation"):
            raise InputError(
                f"Annotation {entry.get('id')} in {path} has no segmentation. Use a file of "
                "instance masks, not one of boxes."
            )
        return class_ids[entry["category_id"]], [entry["segmentation"]]

    def read_images() -> Iterator[AnnotatedVideo]:
        with report_errors():
            for entry in tables.read_all("images"):
                yield AnnotatedVideo(
                    str(int(entry["id"])),
                    (int(entry["height"]), int(entry["width"])),
                    [directory / str(parse_file_name(entry["file_name"], path))],
                    list(map(parse_instance, tables.read_matching("annotations", entry["id"]))),
                    tuple(class_ids[i] for i in entry.get("unmasked_category_ids", [])),
                )

    class_names = {class_ids[category]: name for category, name in categories}
    videos = check_frames_exist(read_images(), path)
    return Annotations(path, "images in COCO layout", class_names, videos)


def _create_unknown_id_error(entry: dict[str, Any], path: Path) -> InputError:
    return InputError(
        f"Annotation {entry.get('id')} in {path} has an unknown image_id or category_id. Correct "
        "the file."
    )


def _find_image_directory(source: Path, annotation_path: Path, names: list[str]) -> Path:
    split = annotation_path.stem.removeprefix("instances_")
    candidates = [source / split, source / "images" / split, source / "images", source]
    for directory in candidates:
        if any(is_file(directory / name) for name in names):
            return directory
    raise InputError(
        f"Found no image of {annotation_path}, such as {format_names(names[:1])}, in "
        f"{format_names(candidates)}. Extract the images there."
    )
