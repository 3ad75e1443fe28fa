"""Reading A2D as it is distributed: videoset.csv, MP4 clips and MATLAB annotations."""

import csv
import hashlib
import io
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from mmc_jax.data_pipelines.annotations import (
    Annotations,
    SourceFrame,
    find_first_file,
    parse_file_name,
)
from mmc_jax.data_pipelines.image_encoding import encode_image
from mmc_jax.data_pipelines.index_masks import split_ids
from mmc_jax.errors import InputError, format_names
from mmc_jax.files import compute_sha256, report_malformed_file
from mmc_jax.media.images import format_size, list_visible_entries
from mmc_jax.media.video import Video
from mmc_jax.media.windows import iterate_windows
from mmc_jax.models.architecture import MAX_WINDOW_LENGTH
from mmc_jax.storage import copy_to_local

ACTORS = ("adult", "baby", "ball", "bird", "car", "cat", "dog")
ACTIONS = ("climbing", "crawling", "eating", "flying", "jumping", "rolling", "running", "walking")
# Each actor's actions. A label is 10 * actor + action, both from 1. Action 9, "none", is no class.
_VALID_ACTIONS = ("1235678", "1268", "456", "134568", "4567", "135678", "235678")
CLASS_NAMES = {
    10 * actor + action: f"{ACTORS[actor - 1]} {ACTIONS[action - 1]}"
    for actor, actions in enumerate(_VALID_ACTIONS, 1)
    for action in map(int, actions)
}
USAGE_COLUMN = 8


class ActionVideo(NamedTuple):
    name: str
    path: Path
    annotation_paths: dict[int, Path]  # By zero-based frame index, in order.

    @property
    def frame_count(self) -> int:
        return len(self.annotation_paths)

    def list_readers(self, annotation_path: Path) -> list[Callable[[], list[SourceFrame]]]:
        return [self._read_frames]

    def _read_frames(self) -> list[SourceFrame]:
        """Decodes the clip once, and only as far as its last annotated window."""
        frames = []
        with copy_to_local(self.path) as path:
            windows = iterate_windows((x.pixels for x in Video(path)), MAX_WINDOW_LENGTH)
            for index, window in enumerate(windows):
                if index in self.annotation_paths:
                    frames.append(self._create_frame(self.annotation_paths[index], window))
                    if len(frames) == self.frame_count:
                        return frames
        raise InputError(
            f"{[*self.annotation_paths.values()][len(frames)]} annotates a frame beyond the "
            f"{index + 1} frames of {self.path}. Download the clip again."
        )

    def _create_frame(self, path: Path, window: tuple[np.ndarray, ...]) -> SourceFrame:
        labels = _read_labels(path)
        if labels.shape != window[0].shape[:2]:
            raise InputError(
                f"{path} is {format_size(labels.shape)}, but {self.path} is "
                f"{format_size(window[0].shape)}. Use the clips of clips320H."
            )
        masks = split_ids(labels, (0,))
        image, *following = (encode_image(pixels, "JPEG") for pixels in window)
        return SourceFrame(path.stem, (len(labels), labels.shape[1]), image, masks, (), following)


def find_annotation_file(source: Path) -> Path:
    return find_first_file(source, [source / "videoset.csv", source / "Release" / "videoset.csv"])


def compute_fingerprint(path: Path, source: Path) -> str:
    """It covers the videos that are present, so that a completed download is prepared again."""
    names = [x.name for x in _list_entries(path.parent / "clips320H")]
    names += (x.name for x in _list_entries(path.parent / "Annotations" / "mat"))
    return hashlib.sha256(f"{compute_sha256(path)} {names}".encode()).hexdigest()


def read_annotations(path: Path, source: Path) -> Annotations:
    usages, videos, missing = _read_usages(path), [], []
    for name in sorted(usages):
        clip = path.parent / "clips320H" / f"{name}.mp4"
        annotation_paths = _list_annotations(path.parent / "Annotations" / "mat" / name)
        if annotation_paths and clip.exists():
            videos.append(ActionVideo(name, clip, annotation_paths))
        else:
            missing.append(name)
    if not videos:
        raise InputError(
            f"None of the {len(usages)} videos of {path} has both clips320H/ID.mp4 and "
            "Annotations/mat/ID/ beside it. Extract the whole A2D release there."
        )
    if missing:
        warnings.warn(
            f"{len(missing)} of the {len(usages)} videos in {path} lack their clip or annotations, "
            f"and are left out: {format_names(missing, 3)}. Scores will be marked as partial.",
            stacklevel=1,
        )
    metadata = {
        "class_folds": {label: index % 4 + 1 for index, label in enumerate(CLASS_NAMES)},
        "test_videos": [video.name for video in videos if usages[video.name]],
        "missing_video_count": len(missing),
    }
    return Annotations(path, "A2D", CLASS_NAMES, iter(videos), metadata)


def _read_usages(path: Path) -> dict[str, int]:
    """Returns 0 for each training video, and 1 for each test video."""
    usages = {}
    with report_malformed_file(path, "A2D's videoset.csv, with the usage in its ninth column"):
        rows = [
            row for row in csv.reader(io.StringIO(path.read_bytes().decode("utf-8-sig"))) if row
        ]
        # Some copies have a header.
        for row in rows[not rows[0][USAGE_COLUMN].strip().isdecimal() :]:
            name, usage = str(parse_file_name(row[0].strip(), path)), int(row[USAGE_COLUMN])
            if usage not in (0, 1) or name in usages:
                raise ValueError(f"the video {name} is repeated, or its usage is not 0 or 1")
            usages[name] = usage
    return usages


def _list_entries(directory: Path) -> list[Path]:
    return list_visible_entries(directory) if directory.exists() else []


def _list_annotations(directory: Path) -> dict[int, Path]:
    paths = [path for path in _list_entries(directory) if path.suffix.lower() == ".mat"]
    for path in paths:
        if not path.stem.isdecimal() or int(path.stem) < 1:
            raise InputError(f"{path} is not named by a frame number from 1, such as 00030.mat.")
    return {int(path.stem) - 1: path for path in paths}


def _read_labels(path: Path) -> np.ndarray:
    try:
        with h5py.File(io.BytesIO(path.read_bytes())) as file:
            return file["reS_id"][...].T  # MATLAB stores columns first.
    except (OSError, KeyError) as error:
        raise InputError(
            f"Cannot read reS_id from {path}: {error}. Restore A2D's MATLAB 7.3 file."
        ) from error
