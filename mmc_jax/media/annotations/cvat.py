"""CVAT's XML exports, "for images" and "for video", version 1.1."""

import re
from collections import defaultdict
from functools import partial
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from mmc_jax.errors import InputError
from mmc_jax.media.annotations import shapes
from mmc_jax.media.annotations.shapes import AnnotatedImage, Shape, Size
from mmc_jax.media.images import check_frame_size
from mmc_jax.media.run_length import decode_run_lengths

SHAPE_TAGS = ("polygon", "polyline", "mask", "ellipse", "box", "points")


def read_cvat(path: Path) -> list[AnnotatedImage]:
    try:
        root = ElementTree.parse(path).getroot()
    except ElementTree.ParseError as error:
        raise InputError(f"{path} is not valid XML: {error}. Export it again.") from error
    images = []
    for image in root.iterfind("image"):
        elements = [(x, x.attrib["label"], x.get("group_id")) for x in image if x.tag in SHAPE_TAGS]
        size = int(image.attrib["height"]), int(image.attrib["width"])
        if elements:
            images.append(_create_image(path, image.attrib["name"], size, elements))

    # A track's other shapes are interpolated, and less exact than tracking.
    keyframes = defaultdict(list)
    for track in root.iterfind("track"):
        for x in track:
            if x.tag in SHAPE_TAGS and x.get("outside") != "1" and x.get("keyframe") != "0":
                keyframes[int(x.attrib["frame"])].append(
                    (x, track.attrib["label"], track.get("id"))
                )
    lengths = [root.findtext(f"meta//original_size/{name}") for name in ("height", "width")]
    video_size = (int(lengths[0]), int(lengths[1])) if lengths[0] and lengths[1] else None
    return images + [
        _create_image(path, f"frame_{index:06d}", video_size, elements)
        for index, elements in sorted(keyframes.items())
    ]


def locate_exported_image(path: Path, name: str, directories: list[Path]) -> Path | int:
    """An export without images names the frames of its video by their indices."""
    for candidate in (name, f"{name}.PNG", f"{name}.png"):
        if image := shapes.find_image(candidate, directories):
            return image
    if match := re.fullmatch(r"frame_(\d+)(\.png)?", name, re.IGNORECASE):
        return int(match[1])
    raise InputError(f"{path} annotates {name}, which does not exist. Put it in {directories[0]}.")


def _create_image(
    path: Path, name: str, size: Size | None, elements: list[tuple[Element, str, str | None]]
) -> AnnotatedImage:
    elements = sorted(elements, key=lambda entry: int(entry[0].get("z_order", 0)))
    image = locate_exported_image(path, name, [path.parent / "images", path.parent])
    return AnnotatedImage(f"{name} in {path}", image, size, [_read_shape(*x) for x in elements])


def _read_shape(element: Element, label: str, group: str | None) -> Shape:
    shape, attributes = Shape(label, group), element.attrib

    def read_numbers(names: str) -> list[float]:
        return [float(attributes[name]) for name in names.split()]

    def rotate(points: np.ndarray) -> np.ndarray:
        angle, center = np.radians(float(attributes.get("rotation", 0))), points.mean(axis=0)
        cosine, sine = np.cos(angle), np.sin(angle)
        return center + (points - center) @ np.array([[cosine, sine], [-sine, cosine]])

    if element.tag == "box":
        corners = rotate(shapes.list_corners(read_numbers("xtl ytl xbr ybr")))
        return shape._replace(box=[*corners.min(axis=0).tolist(), *corners.max(axis=0).tolist()])
    if element.tag == "ellipse":
        outline = shapes.list_ellipse_points(read_numbers("cx cy"), read_numbers("rx ry"))
        return shape._replace(rasterize=shapes.create_polygon(rotate(outline)))
    if element.tag == "mask":
        left, top, width, height = map(int, read_numbers("left top width height"))
        check_frame_size(height, width, f"A mask of {label!r}")
        decode = partial(
            decode_run_lengths, list(map(int, attributes["rle"].split(","))), (width, height)
        )
        # CVAT's runs are row-major.
        return shape._replace(rasterize=shapes.create_patch(lambda: decode().T, left, top))
    points = np.array(
        [point.split(",") for point in attributes["points"].split(";")], float
    ).reshape(-1, 2)
    if element.tag == "points":
        return shape._replace(points=points.tolist())
    create = shapes.create_polygon if element.tag == "polygon" else shapes.create_line
    return shape._replace(rasterize=create(points))
