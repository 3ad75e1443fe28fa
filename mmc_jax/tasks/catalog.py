"""What a prepared dataset contains: its videos, frames and classes, and the folds."""

import dataclasses
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mmc_jax.errors import InputError, check_choice, check_minimum

FOLDS = (1, 2, 3, 4)


class ClassVideo(NamedTuple):
    """One video's frames of one class, as frame ids in time order."""

    frames: np.ndarray  # Those with an annotation of the class.
    support_frames: np.ndarray  # Those whose mask is not empty.


class ClassSplit(NamedTuple):
    class_ids: list[int]
    skipped_class_ids: list[int]  # They have fewer than two videos, so no episode exists.


@dataclass(frozen=True)
class Catalog:
    """A frame id is an index into the frames of all videos, ordered by video and then by time."""

    release: str  # Such as "YouTube-VIS 2019".
    fingerprint: str  # SHA-256 of the annotation file.
    class_names: dict[int, str]
    video_names: np.ndarray
    video_sizes: np.ndarray  # (video, 2): height and width.
    frame_videos: np.ndarray  # Each frame's index into `video_names`.
    frame_names: np.ndarray
    annotations: np.ndarray  # (annotation, 3): frame id, class id and mask area, by frame id.
    # (pair, 2): a video index, and a class that is visible in it but has no mask.
    unmasked_classes: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), np.int64))
    class_folds: dict[int, int] | None = None  # By default, a fold has every fourth class id.
    test_videos: list[str] | None = None  # Of a dataset of clips, which defines its own split.
    missing_video_count: int = 0
    # Of a dataset with sentences: each annotation's extreme pixels, as left, top, right and bottom.
    boxes: np.ndarray | None = None

    @cached_property
    def class_videos(self) -> dict[int, dict[int, ClassVideo]]:
        """Maps a class id and a video index to the frames of that class in that video."""
        result: dict[int, dict[int, ClassVideo]] = {}
        for class_id in self.class_names:
            frames, _, areas = self.annotations[self.annotations[:, 1] == class_id].T
            videos, starts = np.unique(self.frame_videos[frames], return_index=True)
            ends = [*starts[1:], len(frames)]
            result[class_id] = {
                int(video): ClassVideo(frames[start:end], frames[start:end][areas[start:end] > 0])
                for video, start, end in zip(videos, starts, ends, strict=False)
                if areas[start:end].any()
            }
        return result

    @cached_property
    def visible_classes(self) -> set[tuple[int, int]]:
        """Holds (video index, class id) for every class that a video shows, masked or not."""
        videos = self.frame_videos[self.annotations[:, 0]]
        pairs = [*zip(videos.tolist(), self.annotations[:, 1].tolist(), strict=True)]
        return {*pairs, *map(tuple, self.unmasked_classes.tolist())}

    def split_images(self, holdout_modulus: int, split: str) -> "Catalog":
        """Returns the catalog of one split. `test` has the images whose id the modulus divides.

        Videos whose names are no numbers are numbered from 1 in name order. A modulus of 0 uses
        `test_videos`. Without those, both splits have every image.
        """
        check_minimum("data.holdout_modulus", holdout_modulus, 0)
        if not holdout_modulus:
            if self.test_videos is None:
                return self
            return self._select_videos(np.isin(self.video_names, self.test_videos), split)
        ids = np.argsort(np.argsort(self.video_names)) + 1
        if np.strings.isdecimal(self.video_names).all():
            ids = np.array([int(name) for name in self.video_names])
        return self._select_videos(ids % holdout_modulus == 0, split)

    def _select_videos(self, is_held_out: np.ndarray, split: str) -> "Catalog":
        is_kept = is_held_out[self.frame_videos[self.annotations[:, 0]]] == (split == "test")
        return dataclasses.replace(self, annotations=self.annotations[is_kept])

    def drop_small_masks(self, min_share: float) -> "Catalog":
        """Treats a class that covers less than `min_share` of its frame as having no mask."""
        videos = self.frame_videos[self.annotations[:, 0]]
        is_small = self.annotations[:, 2] < min_share * self.video_sizes[videos].prod(axis=1)
        unmasked = np.column_stack([videos, self.annotations[:, 1]])[is_small]
        return dataclasses.replace(
            self,
            annotations=self.annotations[~is_small],
            unmasked_classes=np.concatenate([self.unmasked_classes, unmasked]),
        )

    def split_classes(self, fold: int | None, split: str) -> ClassSplit:
        """Fold f tests the class ids f, f + 4, f + 8, ... and trains on the others.

        Without a fold, both splits have every class.
        """
        check_choice("data.fold", fold, (*FOLDS, None))
        if split not in ("test", "train"):
            raise InputError(
                f"eval.split is {split!r}. Use test (the fold's unseen classes) or train (its "
                "training classes)."
            )
        folds = self.class_folds or {i: (i - 1) % 4 + 1 for i in self.class_names}
        ids = [
            i
            for i in sorted(self.class_names)
            if fold is None or (folds[i] == fold) == (split == "test")
        ]
        class_ids = [i for i in ids if len(self.class_videos[i]) >= 2]
        if not class_ids:
            raise InputError(
                f"No {split} class of fold {fold} has two videos, one for the supports and one "
                "for the query. Change data.fold or data.holdout_modulus, or add videos."
            )
        return ClassSplit(class_ids, [i for i in ids if i not in class_ids])

    def get_video_frames(self, video: int) -> range:
        return range(*np.searchsorted(self.frame_videos, [video, video + 1]))

    def get_annotations(self, frame_id: int) -> np.ndarray:
        return self.annotations[self._find_annotations(frame_id)]

    def get_boxes(self, frame_id: int, class_ids: list[int]) -> np.ndarray:
        assert self.boxes is not None
        _, ids, areas = self.get_annotations(frame_id).T
        return self.boxes[self._find_annotations(frame_id)][np.isin(ids, class_ids) & (areas > 0)]

    def _find_annotations(self, frame_id: int) -> slice:
        return slice(*np.searchsorted(self._annotation_frames, [frame_id, frame_id + 1]))

    @cached_property
    def _annotation_frames(self) -> np.ndarray:
        return self.annotations[:, 0].copy()  # Searching a column would copy it every time.

    def get_frame_size(self, frame_id: int) -> tuple[int, int]:
        height, width = self.video_sizes[self.frame_videos[frame_id]]
        return int(height), int(width)

    def get_frame_key(self, frame_id: int) -> tuple[str, str]:
        """Returns the names of the video and the frame."""
        return str(self.video_names[self.frame_videos[frame_id]]), str(self.frame_names[frame_id])

    def describe_classes(self, class_ids: list[int]) -> list[dict[str, int | str]]:
        return [{"id": class_id, "name": self.class_names[class_id]} for class_id in class_ids]
