"""Points and boxes that stand for a mask."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mmc_jax.errors import InputError
from mmc_jax.media.images import format_size

MAX_POINT_COUNT = 62  # With a box, they fill 64 tokens.

type Point = Sequence[float]  # x and y, in pixels from the top left corner.
type Box = Sequence[float]  # The x and y of two opposite corners.


@dataclass(frozen=True)
class Prompt:
    """Describes one object by points on it, points beside it, and a box around it."""

    points: Sequence[Point] = ()
    excluded_points: Sequence[Point] = ()
    box: Box | None = None

    def validate(self, size: tuple[int, ...], name: str) -> "Prompt":
        """Returns the prompt as lists, with its box ordered and clipped to an image of `size`."""
        try:
            points, excluded = (
                np.array(x, float).reshape(len(x), 2) for x in (self.points, self.excluded_points)
            )
            box = None if self.box is None else np.array(self.box, float).reshape(2, 2)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{name} is malformed. Give lists of (x, y) points, and a box as (x1, y1, x2, y2)."
            ) from error
        if (box is None and not len(points)) or len(points) + len(excluded) > MAX_POINT_COUNT:
            raise InputError(
                f"{name} needs a box or a point, and at most {MAX_POINT_COUNT} points."
            )
        limits = size[1], size[0]
        for point in (*points, *excluded):
            if not ((point >= 0) & (point <= limits)).all():
                raise InputError(
                    f"{name} has the point {point.tolist()} outside its image of "
                    f"{format_size(size)}. Give x and y in pixels."
                )
        if box is not None:
            box = np.clip(np.sort(box, axis=0), 0, limits)
            if not (box[1] - box[0] >= 1).all():
                raise InputError(
                    f"{name} has the box {self.box}, which covers no pixel of its image of "
                    f"{format_size(size)}. Give two opposite corners in pixels."
                )
        return Prompt(
            points.tolist(), excluded.tolist(), None if box is None else box.ravel().tolist()
        )


def group_prompts(
    boxes: Sequence[Box], points: Sequence[Point], excluded_points: Sequence[Point]
) -> list[Prompt]:
    """Of several boxes, each takes the points inside it. The other points form one more prompt."""
    if len(boxes) <= 1:
        return [Prompt(points, excluded_points, boxes[0] if boxes else None)]

    def contains(box: Box, point: Point) -> bool:
        return all(min(box[i::2]) <= point[i] <= max(box[i::2]) for i in (0, 1))

    prompts = [
        Prompt([x for x in points if contains(box, x)], excluded_points, box) for box in boxes
    ]
    others = [x for x in points if not any(contains(box, x) for box in boxes)]
    return prompts + [Prompt(others, excluded_points)] * bool(others)
