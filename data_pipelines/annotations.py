"""The annotations of a source dataset, whatever its layout. An image is a one-frame video."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from mmc_jax.errors import InputError, format_names
from mmc_jax.files import read_json
from mmc_jax.media.run_length import decode_segmentation


class AnnotatedVideo(NamedTuple):
    name: str
    size: tuple[int, int]
    frame_paths: list[Path]
    # Per instance, the class id and one COCO segmentation or None for each frame.
    instances: list[tuple[int, list[Any]]]
    unmasked_class_ids: tuple[int, ...] = ()  # Classes that are visible but have no mask.


@dataclass(frozen=True)
class Annotations:
    path: Path
    release: str
    class_names: dict[int, str]
    videos: list[AnnotatedVideo]

    def __post_init__(self) -> None:
        frames = (frame for video in self.videos for frame in video.frame_paths)
        if missing := [frame for frame in frames if not frame.is_file()]:
            raise InputError(
                f"{len(missing)} frames listed in {self.path} are missing: "
                f"{format_names(missing, 3)}. Extract the whole archive of training frames."
            )

    def decode_class_masks(self, video: AnnotatedVideo, frame_index: int) -> dict[int, np.ndarray]:
        """Returns the union of each class's instances in one frame."""
        masks: dict[int, np.ndarray] = {}
        for class_id, segmentations in video.instances:
            if (segmentation := segmentations[frame_index]) is None:
                continue
            try:
                mask = decode_segmentation(segmentation, video.size)
            except ValueError as error:
                raise InputError(
                    f"{self.path} has an invalid mask for video {video.name}, frame "
                    f"{video.frame_paths[frame_index].name}: {error}. Correct it, or download the "
                    "file again."
                ) from error
            masks[class_id] = masks[class_id] | mask if class_id in masks else mask
        return masks


def find_first_file(source: Path, candidates: list[Path], remedy: str = "") -> Path:
    """Returns the first of the `candidates` for the annotation file of `source` that exists."""
    if not source.is_dir():
        raise InputError(f"--source {source} is not a directory. Pass the extracted dataset.")
    for path in candidates:
        if path.is_file():
            return path
    raise InputError(
        "\n  ".join(["Found no annotation file. These paths were tried:", *map(str, candidates)])
        + f"\nPass the file as --annotations. {remedy}".rstrip()
    )


def read_annotation_json(path: Path) -> Any:
    return read_json(path, object_hook=_compact_masks)


def parse_file_name(name: str, annotation_path: Path) -> PurePosixPath:
    """Video and frame names become the paths of saved predictions, so they must be relative."""
    path = PurePosixPath(name.replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts:
        raise InputError(
            f"{annotation_path} lists {name}, which is outside the image directory. Use relative "
            "names such as video/00000.jpg."
        )
    return path


def _compact_masks(entry: dict[str, Any]) -> dict[str, Any]:
    """As Python numbers, the masks of a whole dataset would take several gigabytes."""
    if isinstance(entry.get("counts"), list):
        counts = np.array(entry["counts"])
        compact = counts.astype(np.int32)
        entry["counts"] = compact if np.array_equal(compact, counts) else counts
    if isinstance(entry.get("segmentation"), list):
        entry["segmentation"] = [np.array(polygon) for polygon in entry["segmentation"]]
    return entry
