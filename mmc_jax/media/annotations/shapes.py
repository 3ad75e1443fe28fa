"""What the annotation formats share: labelled shapes, and their conversion to object ids."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from mmc_jax.errors import InputError
from mmc_jax.media.masks import MAX_OBJECT_ID, VOID
from mmc_jax.media.prompts import Box, Point, Prompt, group_prompts

# LabelMe's conventions.
RESERVED_LABELS = {"_background_": 0, "__ignore__": VOID}
LINE_WIDTH = 10

type Size = tuple[int, int]
type Rasterize = Callable[[Size], np.ndarray]
type ObjectKey = tuple[str, str]  # The label, and the group or "".


class Shape(NamedTuple):
    """It is a region, or a box or points for the mask decoder."""

    label: str
    group: object  # None if the shape belongs to no group or track.
    rasterize: Rasterize | None = None
    box: Box | None = None
    points: Sequence[Point] = ()

    @property
    def key(self) -> ObjectKey:
        """Labels are typed, so their outer spaces and the encoding of their accents vary."""
        label = unicodedata.normalize("NFC", self.label.strip())
        return label, "" if self.group is None else str(self.group)


class AnnotatedImage(NamedTuple):
    name: str  # For messages.
    image: Path | bytes | int  # A file, its content, or the index of a frame of the video.
    size: Size | None
    shapes: list[Shape]  # Later ones cover earlier ones.


def number_objects(images: Sequence[AnnotatedImage]) -> dict[ObjectKey, int]:
    """Ids follow the order of the labels and then of the groups."""
    keys = {x.key for image in images for x in image.shapes if x.key[0] not in RESERVED_LABELS}
    spellings: dict[str, str] = {}
    for label, _ in sorted(keys):
        other = spellings.setdefault(unicodedata.normalize("NFKC", label).casefold(), label)
        if other != label:
            raise InputError(
                f"The labels {other!r} and {label!r} may or may not be one object. Give them the "
                "same spelling, or names that differ in more than letter case."
            )
    if len(keys) > MAX_OBJECT_ID:
        raise InputError(
            f"The annotations have {len(keys)} objects, and the limit is {MAX_OBJECT_ID}. Use "
            "fewer labels or groups."
        )
    ordered = sorted(keys, key=lambda key: (key[0], len(key[1]), key[1]))
    return {key: object_id for object_id, key in enumerate(ordered, 1)}


def convert_shapes(
    shapes: Sequence[Shape], size: Size, object_ids: dict[ObjectKey, int]
) -> tuple[np.ndarray, dict[int, list[Prompt]]]:
    """Returns the ids of the regions, and each object's prompts. Background points exclude."""
    ids, prompted = np.zeros(size, np.uint8), defaultdict(list)
    for shape in shapes:
        object_id = object_ids.get(shape.key) or RESERVED_LABELS[shape.key[0]]
        if shape.rasterize:
            ids[shape.rasterize(size)] = object_id
        elif shape.box and object_id in RESERVED_LABELS.values():
            ids[create_polygon(list_corners(shape.box))(size)] = object_id
        else:
            prompted[object_id].append(shape)
    excluded = [point for shape in prompted.pop(0, []) for point in shape.points]
    return ids, {
        object_id: group_prompts(
            [x.box for x in members if x.box], [p for x in members for p in x.points], excluded
        )
        for object_id, members in prompted.items()
        if object_id != VOID
    }


def list_corners(box: Box) -> np.ndarray:
    return np.array(box)[[[0, 1], [2, 1], [2, 3], [0, 3]]]


def create_polygon(points: np.ndarray) -> Rasterize:
    return partial(_draw, lambda draw, xy: draw.polygon(xy, fill=1), points)


def create_line(points: np.ndarray) -> Rasterize:
    return partial(_draw, lambda draw, xy: draw.line(xy, fill=1, width=LINE_WIDTH), points)


def list_ellipse_points(center: Point, radii: Point) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, 180, endpoint=False)
    return np.array(center) + np.column_stack([np.cos(angles), np.sin(angles)]) * radii


def create_patch(read_mask: Callable[[], np.ndarray], left: int, top: int) -> Rasterize:
    def rasterize(size: Size) -> np.ndarray:
        image = Image.new("1", size[::-1])
        image.paste(Image.fromarray(read_mask()), (left, top))
        return np.asarray(image)

    return rasterize


def find_image(name: str, directories: Sequence[Path]) -> Path | None:
    """Tools save absolute and Windows paths, so a moved file is also found by its base name."""
    path = PureWindowsPath(name)
    relative = [] if path.anchor else [path.as_posix()]
    candidates = (directory / x for x in (*relative, path.name) for directory in directories)
    return next((candidate for candidate in candidates if candidate.is_file()), None)


def _draw(
    draw: Callable[[ImageDraw.ImageDraw, list[float]], None], points: np.ndarray, size: Size
) -> np.ndarray:
    if len(points) < 2 or not (np.abs(points) < 4 * max(size)).all():
        raise ValueError("a shape is not a list of x, y points near its image")
    image = Image.new("1", size[::-1])
    draw(ImageDraw.Draw(image), points.ravel().tolist())
    return np.asarray(image)
