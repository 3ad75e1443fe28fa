"""Finding the supports in a directory, whichever tool saved them."""

from pathlib import Path

from mmc_jax.errors import InputError, format_names
from mmc_jax.files import read_json, report_malformed_file
from mmc_jax.media.annotations.coco import read_coco
from mmc_jax.media.annotations.cvat import read_cvat
from mmc_jax.media.annotations.labelme import read_labelme
from mmc_jax.media.annotations.shapes import AnnotatedImage
from mmc_jax.media.images import list_images, list_visible_entries

ANNOTATION_SUFFIXES = (".json", ".xml")
ANNOTATION_CONTENT = "a LabelMe, CVAT or COCO annotation file"


class FrameName(str):
    """The name of a frame of the video, in place of an image's path."""


def list_mask_pairs(directory: Path) -> list[tuple[Path | FrameName, Path]]:
    """Pairs `directory`/masks by stem with images/, clips/, or else the video's frames."""
    masks = list_images(directory / "masks")
    if not masks:
        raise InputError(f"{directory / 'masks'} has no images. Put the masks directly in it.")
    names = [name for name in ("images", "clips") if (directory / name).is_dir()]
    if len(names) > 1:
        raise InputError(f"{directory} holds both images/ and clips/. Keep one of them.")
    if not names:
        return [(FrameName(stem), path) for stem, path in masks.items()]
    images = (_list_clips if names == ["clips"] else list_images)(directory / names[0])
    unpaired = [x for stem, x in (images | masks).items() if (stem in images) != (stem in masks)]
    if unpaired:
        raise InputError(
            f"These support files have no counterpart with the same stem: {format_names(unpaired)}."
            f" Give each file in {names[0]}/ a mask in masks/, such as cat.jpg and cat.png."
        )
    return [(path, masks[stem]) for stem, path in images.items()]


def read_annotation_files(source: Path) -> list[AnnotatedImage]:
    """Returns the images that have shapes. `source` is an annotation file or its directory."""
    root, paths = source.parent, [source]
    if source.is_dir():
        directories = [x for x in (source, source / "annotations") if x.is_dir()]
        root = source
        paths = [x for directory in directories for x in list_visible_entries(directory)]
    elif root.name == "annotations":
        root = root.parent
    images: list[AnnotatedImage] = []
    for path in paths:
        if path.suffix.lower() in ANNOTATION_SUFFIXES and path.is_file():
            with report_malformed_file(path, ANNOTATION_CONTENT):
                images += (image for image in _read_file(path, root) if image.shapes)
    if not images:
        raise InputError(
            f"{source} has no supports. Pass a directory with masks/ and images/, or one with "
            f"{ANNOTATION_CONTENT} that has shapes."
        )
    return images


def _read_file(path: Path, root: Path) -> list[AnnotatedImage]:
    if path.suffix.lower() == ".xml":
        return read_cvat(path)
    content = read_json(path)
    return (
        read_coco(path, content, root)
        if "annotations" in content
        else [read_labelme(path, content)]
    )


def _list_clips(directory: Path) -> dict[str, Path]:
    clips: dict[str, Path] = {}
    for path in list_visible_entries(directory):
        if path.name.lower() in ("thumbs.db", "desktop.ini"):
            continue
        stem = path.name if path.is_dir() else path.stem
        if clips.setdefault(stem, path) != path:
            raise InputError(f"{clips[stem]} and {path} have the same stem. Rename one of them.")
    return clips
