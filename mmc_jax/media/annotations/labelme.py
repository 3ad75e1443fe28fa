"""LabelMe's files: one JSON file per image."""

import base64
from pathlib import Path
from typing import Any

import numpy as np

from mmc_jax.errors import InputError
from mmc_jax.media.annotations import shapes
from mmc_jax.media.annotations.shapes import AnnotatedImage, Shape
from mmc_jax.media.images import list_images, open_image


def read_labelme(path: Path, content: dict[str, Any]) -> AnnotatedImage:
    image: Path | bytes | None
    if content.get("imageData"):
        image = base64.b64decode(content["imageData"])
    else:
        name = content["imagePath"]
        image = shapes.find_image(name, [path.parent]) or list_images(path.parent).get(path.stem)
        if image is None:
            raise InputError(
                f"{path} annotates {name}, which does not exist. Put it beside the file."
            )
    size = None
    if content.get("imageWidth"):
        size = int(content["imageHeight"]), int(content["imageWidth"])
    return AnnotatedImage(str(path), image, size, [_read_shape(x, path) for x in content["shapes"]])


def _read_shape(entry: dict[str, Any], path: Path) -> Shape:
    shape = Shape(str(entry["label"]), entry.get("group_id"))
    points = np.array(entry["points"], float).reshape(len(entry["points"]), 2)
    match kind := entry.get("shape_type") or "polygon":
        case "point" | "points":
            return shape._replace(points=points.tolist())
        case "rectangle" | "oriented_rectangle" | "rotation":
            return shape._replace(box=[*points.min(axis=0).tolist(), *points.max(axis=0).tolist()])
        case "polygon":
            rasterize = shapes.create_polygon(points)
        case "circle":
            radius = float(np.linalg.norm(points[1] - points[0]))
            rasterize = shapes.create_polygon(
                shapes.list_ellipse_points(points[0], (radius, radius))
            )
        case "line" | "linestrip":
            rasterize = shapes.create_line(points)
        case "mask":
            data, (left, top) = base64.b64decode(entry["mask"]), map(int, points[0])
            rasterize = shapes.create_patch(
                lambda: np.asarray(open_image(path, data)) > 0, left, top
            )
        case _:
            raise ValueError(f"the shape type {kind!r} is unknown")
    return shape._replace(rasterize=rasterize)
