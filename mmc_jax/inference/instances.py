"""Giving each member of a class its own id, from the class's masks."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from mmc_jax.errors import IncompleteResult
from mmc_jax.inference.results import FrameObject, FrameResult
from mmc_jax.media.masks import MAX_OBJECT_ID

GRID_LENGTH = 320  # Members are told apart on a grid whose longer side is at most this.
MAX_GAP_CELLS = 2  # Regions this close are one, such as both sides of a thin pole.
MIN_AREA_SHARE = 0.02  # Of the largest region. A smaller one starts no member.
MIN_OVERLAP = 0.25  # Of the smaller of a region and a member's last mask.
MAX_ABSENT_FRAMES = 30

type Cells = tuple[np.ndarray, ...]  # Row and column indices.


@dataclass
class _Member:
    class_id: int
    cells: Cells
    last_frame: int


class InstanceLinker:
    """A member starts as a separate region, and continues in the region that it overlaps most.

    Members that meet share the region by distance to their last masks.
    """

    def __init__(self, reserved_ids: list[int]) -> None:
        self._free_ids = [i for i in range(1, MAX_OBJECT_ID + 1) if i not in reserved_ids]
        self._started_classes: set[int] = set()
        self._members: dict[int, _Member] = {}
        self._frame_index, self._grid_size = -1, (0, 0)

    def split_classes(self, result: FrameResult) -> FrameResult:
        self._frame_index += 1
        step = math.ceil(max(result.ids.shape) / GRID_LENGTH)
        grid_size = result.ids[::step, ::step].shape
        self._members = {
            i: x
            for i, x in self._members.items()
            if self._frame_index - x.last_frame <= MAX_ABSENT_FRAMES + 1
            and grid_size == self._grid_size
        }
        self._grid_size, ids, objects = grid_size, result.ids.copy(), dict[int, FrameObject]()
        for class_id, entry in result.objects.items():
            if entry.is_followed:
                objects[class_id] = entry
                continue
            rows, columns = np.nonzero(result.ids == class_id)
            if not len(rows):
                objects[class_id] = entry  # A sentence has a confidence even without pixels.
            else:
                mask = np.zeros(grid_size, bool)
                mask[rows // step, columns // step] = True
                grid = self._assign_cells(mask, class_id)
                ids[rows, columns] = grid[rows // step, columns // step]
                objects |= dict.fromkeys(np.unique(grid[mask]).tolist(), entry)
        return result._replace(ids=ids, objects=objects)

    def _assign_cells(self, mask: np.ndarray, class_id: int) -> np.ndarray:
        regions, _ = ndimage.label(ndimage.maximum_filter(mask, MAX_GAP_CELLS + 1), np.ones((3, 3)))
        regions *= mask
        areas = np.bincount(regions[mask])
        members = {i: x for i, x in self._members.items() if x.class_id == class_id}
        owners: dict[int, list[int]] = {}
        for member_id, member in sorted(members.items(), key=lambda item: -item[1].last_frame):
            overlaps = np.bincount(regions[member.cells], minlength=len(areas)) * (areas > 0)
            best = int(overlaps.argmax())
            # A member that has been absent takes no share of a present one.
            is_available = best not in owners or member.last_frame == self._frame_index - 1
            if (
                best
                and is_available
                and overlaps[best] >= MIN_OVERLAP * min(areas[best], len(member.cells[0]))
            ):
                owners.setdefault(best, []).append(member_id)
                del members[member_id]
        for region in np.argsort(-areas, kind="stable").tolist():
            if region not in owners and areas[region] >= MIN_AREA_SHARE * areas.max():
                nearby = _find_nearby_member(np.nonzero(regions == region), members)
                members.pop(nearby, None)
                owners[region] = [nearby or self._allocate_id(class_id)]

        grid = np.zeros(mask.shape, np.uint8)
        for region, member_ids in owners.items():
            if len(member_ids) == 1:
                grid[regions == region] = member_ids[0]
                continue
            seeds = np.zeros_like(grid)
            for member_id in member_ids:
                seeds[self._members[member_id].cells] = member_id
            np.copyto(grid, _fill_with_nearest(seeds), where=regions == region)
        grid = _fill_with_nearest(grid) * mask
        for member_id in np.unique(grid[mask]).tolist():
            self._members[member_id] = _Member(
                class_id, np.nonzero(grid == member_id), self._frame_index
            )
        return grid

    def _allocate_id(self, class_id: int) -> int:
        """A class's first member keeps the class's id."""
        if class_id not in self._started_classes:
            self._started_classes.add(class_id)
            return class_id
        if not self._free_ids:
            raise IncompleteResult(
                f"After {self._frame_index} frames there are more than {MAX_OBJECT_ID} instances, "
                "which a mask cannot hold. Segment the rest separately, with a later start."
            )
        return self._free_ids.pop(0)


def _find_nearby_member(cells: Cells, members: dict[int, _Member]) -> int:
    """Returns the nearest of `members` that is within twice its size of `cells`, or 0."""
    distances = {
        member_id: math.dist(np.mean(cells, axis=1), np.mean(x.cells, axis=1))
        / math.sqrt(len(x.cells[0]))
        for member_id, x in members.items()
    }
    return min((i for i, x in distances.items() if x <= 2), key=distances.__getitem__, default=0)


def _fill_with_nearest(ids: np.ndarray) -> np.ndarray:
    indices = ndimage.distance_transform_edt(ids == 0, return_distances=False, return_indices=True)
    return ids[tuple(indices)]
