"""COCO JSON, as CVAT, Label Studio and Roboflow export it."""

from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

from mmc_jax.media.annotations.cvat import locate_exported_image
from mmc_jax.media.annotations.shapes import AnnotatedImage, Shape
from mmc_jax.media.run_length import decode_segmentation


def read_coco(path: Path, content: dict[str, Any], root: Path) -> list[AnnotatedImage]:
    """A category is one object, unless CVAT's track ids tell its members apart."""
    labels = {category["id"]: str(category["name"]) for category in content["categories"]}
    image_shapes = defaultdict(list)
    for entry in content["annotations"]:
        shape = Shape(labels[entry["category_id"]], (entry.get("attributes") or {}).get("track_id"))
        if entry.get("segmentation"):
            shape = shape._replace(rasterize=partial(decode_segmentation, entry["segmentation"]))
        else:
            left, top, width, height = map(float, entry["bbox"])
            shape = shape._replace(box=[left, top, left + width, top + height])
        if (entry.get("attributes") or {}).get("keyframe", True):
            image_shapes[entry["image_id"]].append(shape)

    subset = path.stem.removeprefix("instances_")
    directories = [root / "images", root / "images" / subset, root / subset, root]
    entries, images = {entry["id"]: entry for entry in content["images"]}, []
    for image_id, members in image_shapes.items():
        name, height, width = (entries[image_id][key] for key in ("file_name", "height", "width"))
        image = locate_exported_image(path, name, directories)
        images.append(
            AnnotatedImage(f"{name} in {path}", image, (int(height), int(width)), members)
        )
    return images
