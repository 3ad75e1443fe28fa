"""The annotations of a source dataset, whatever its layout. An image is a one-frame video."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, Protocol

import numpy as np

from mmc_jax.data_pipelines.image_encoding import read_encoded_image
from mmc_jax.errors import InputError, format_names
from mmc_jax.media.images import format_size
from mmc_jax.media.run_length import decode_segmentation
from mmc_jax.storage import is_file, is_remote


class SourceFrame(NamedTuple):
    name: str
    size: tuple[int, int]
    image: bytes  # As JPEG or PNG.
    masks: dict[int, np.ndarray]  # By class id.
    unmasked_class_ids: Sequence[int] = ()
    following_images: Sequence[bytes] = ()


class SourceVideo(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def frame_count(self) -> int: ...

    def list_readers(self, annotation_path: Path) -> list[Callable[[], list[SourceFrame]]]:
        """Returns functions that may run in parallel, and together return the frames in order."""


class AnnotatedVideo(NamedTuple):
    name: str
    size: tuple[int, int]
    frame_paths: list[Path]
    # Per instance, the class id and one COCO segmentation or None for each frame.
    instances: list[tuple[int, list[Any]]]
    unmasked_class_ids: tuple[int, ...] = ()  # Classes that are visible but have no mask.

    @property
    def frame_count(self) -> int:
        return len(self.frame_paths)

    def list_readers(self, annotation_path: Path) -> list[Callable[[], list[SourceFrame]]]:
        return [partial(self._read_frame, i, annotation_path) for i in range(self.frame_count)]

    def _read_frame(self, index: int, annotation_path: Path) -> list[SourceFrame]:
        path, masks = self.frame_paths[index], self._decode_class_masks(index, annotation_path)
        image, size = read_encoded_image(path)
        if size != self.size:
            raise InputError(
                f"{path} is {format_size(size)}, but {annotation_path} gives video {self.name} as "
                f"{format_size(self.size)}. Use the frames that were annotated."
            )
        return [SourceFrame(path.stem, size, image, masks, self.unmasked_class_ids)]

    def _decode_class_masks(self, frame_index: int, annotation_path: Path) -> dict[int, np.ndarray]:
        """Returns the union of each class's instances in one frame."""
        masks: dict[int, np.ndarray] = {}
        for class_id, segmentations in self.instances:
            if (segmentation := segmentations[frame_index]) is None:
                continue
            try:
                mask = decode_segmentation(segmentation, self.size)
            except ValueError as error:
                raise InputError(
                    f"{annotation_path} has an invalid mask for video {self.name}, frame "
                    f"{self.frame_paths[frame_index].name}: {error}. Correct it, or download the "
                    "file again."
                ) from error
            masks[class_id] = masks[class_id] | mask if class_id in masks else mask
        return masks


class Annotations(NamedTuple):
    path: Path
    release: str
    class_names: dict[int, str]
    videos: Iterator[SourceVideo]  # Each is read and validated when it is reached.
    metadata: Mapping[str, Any] = {}  # Stored with the dataset.


def check_frames_exist(videos: Iterable[AnnotatedVideo], path: Path) -> Iterator[AnnotatedVideo]:
    """Yields `videos`, and then counts the missing frames. A bucket is checked as it is read."""
    missing: list[Path] = []
    for video in videos:
        missing += (x for x in video.frame_paths if not is_remote(x) and not x.is_file())
        yield video
    if missing:
        raise InputError(
            f"{len(missing)} frames listed in {path} are missing: {format_names(missing, 3)}. "
            "Extract the whole archive of training frames."
        )


def find_first_file(source: Path, candidates: list[Path], remedy: str = "") -> Path:
    """Returns the first of the `candidates` for the annotation file of `source` that exists."""
    if not source.is_dir():
        raise InputError(f"--source {source} is not a directory. Pass the extracted dataset.")
    for path in candidates:
        if is_file(path):
            return path
    raise InputError(
        "\n  ".join(["Found no annotation file. These paths were tried:", *map(str, candidates)])
        + f"\nPass the file as --annotations. {remedy}".rstrip()
    )


def parse_file_name(name: str, annotation_path: Path) -> PurePosixPath:
    """Video and frame names become the paths of saved predictions, so they must be relative."""
    path = PurePosixPath(name.replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts:
        raise InputError(
            f"{annotation_path} lists {name}, which is outside the image directory. Use relative "
            "names such as video/00000.jpg."
        )
    return path
