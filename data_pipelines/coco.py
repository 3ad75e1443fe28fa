"""Reading instance masks in COCO's layout: images and one JSON file."""

from collections import defaultdict
from pathlib import Path

from mmc_jax.data_pipelines.annotations import (
    AnnotatedVideo,
    Annotations,
    find_first_file,
    parse_file_name,
    read_annotation_json,
)
from mmc_jax.errors import InputError, format_names
from mmc_jax.files import report_malformed_file

ANNOTATION_NAMES = ("instances.json", "instances_train2017.json", "instances_train2014.json")


def find_annotation_file(source: Path) -> Path:
    directories = (source, source / "annotations")
    return find_first_file(source, [d / name for d in directories for name in ANNOTATION_NAMES])


def read_annotations(path: Path, source: Path) -> Annotations:
    """Each image becomes a video named by its id.

    COCO's category ids have gaps, so classes are renumbered from 1 in id order. The folds are then
    those of COCO-20i.
    """
    content = read_annotation_json(path)
    with report_malformed_file(path, "COCO images, annotations and categories"):
        categories = sorted((entry["id"], str(entry["name"])) for entry in content["categories"])
        class_ids = {category: index for index, (category, _) in enumerate(categories, 1)}
        images = {int(entry["id"]): entry for entry in content["images"]}
        if len(images) != len(content["images"]) or len(class_ids) != len(categories):
            raise InputError(f"{path} repeats an image id or a category id. Make them unique.")
        instances = defaultdict(list)
        for entry in content["annotations"]:
            if entry["image_id"] not in images or entry["category_id"] not in class_ids:
                raise InputError(
                    f"Annotation {entry.get('id')} in {path} has an unknown image_id or "
                    "category_id. Correct the file."
                )
            if not entry.get("segmentation"):
                raise InputError(
                    f"Annotation {entry.get('id')} in {path} has no segmentation. Use a file of "
                    "instance masks, not one of boxes."
                )
            mask = entry["segmentation"]
            instances[entry["image_id"]].append((class_ids[entry["category_id"]], [mask]))
        if not instances:
            raise InputError(f"{path} has no masks. Use a file of instance masks.")

        names = {i: parse_file_name(entry["file_name"], path) for i, entry in images.items()}
        directory = _find_image_directory(source, path, [str(name) for name in names.values()])
        videos = [
            AnnotatedVideo(
                str(image_id),
                (int(entry["height"]), int(entry["width"])),
                [directory / names[image_id]],
                instances[image_id],
                tuple(class_ids[i] for i in entry.get("unmasked_category_ids", [])),
            )
            for image_id, entry in sorted(images.items())
        ]
    class_names = {class_ids[category]: name for category, name in categories}
    return Annotations(path, "images in COCO layout", class_names, videos)


def _find_image_directory(source: Path, annotation_path: Path, names: list[str]) -> Path:
    split = annotation_path.stem.removeprefix("instances_")
    candidates = [source / split, source / "images" / split, source / "images", source]
    for directory in candidates:
        if any((directory / name).is_file() for name in names[:100]):
            return directory
    raise InputError(
        f"Found no image of {annotation_path}, such as {names[0]}, in {format_names(candidates)}. "
        "Extract the images there."
    )
