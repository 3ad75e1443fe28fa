"""Reading and validating support images and their masks."""

import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from mmc_jax.errors import InputError
from mmc_jax.files import report_malformed_file
from mmc_jax.media.annotations.shapes import AnnotatedImage, convert_shapes, number_objects
from mmc_jax.media.frame_source import FrameSource, ImageSource, PathLike
from mmc_jax.media.images import (
    IMAGE_SUFFIXES,
    check_image_array,
    convert_to_rgb,
    format_size,
    open_image,
    read_image,
)
from mmc_jax.media.mask_arrays import list_values
from mmc_jax.media.masks import MAX_OBJECT_ID, VOID, MaskReader, convert_to_ids
from mmc_jax.media.prompts import Prompt
from mmc_jax.media.support_files import (
    ANNOTATION_CONTENT,
    FrameName,
    list_mask_pairs,
    read_annotation_files,
)
from mmc_jax.media.windows import iterate_windows

type MaskSource = ImageSource | Prompt | Mapping[int, Prompt]
type Supports = PathLike | Iterable[tuple[ImageSource | int, MaskSource]]

MAX_SUPPORT_COUNT = 1024


class SupportImage(NamedTuple):
    name: str  # Names the mask in messages.
    pixels: np.ndarray
    ids: np.ndarray
    object_ids: list[int]
    window: np.ndarray | None = None  # For a dynamic stream: `pixels` and the following frames.
    prompts: Mapping[int, Sequence[Prompt]] = {}  # Of the objects that are not yet in `ids`.
    labels: Mapping[int, str] = {}
    origin: Literal["video", "other", "unknown"] = "unknown"  # Of `pixels`.


def read_supports(
    supports: Supports, window_length: int = 1, video: FrameSource | None = None
) -> list[SupportImage]:
    """Reads a support directory or annotation file, or (image, mask) pairs.

    A clip or the index of a frame of `video` may replace an image, and prompts a mask. A clip's
    mask belongs to its first frame.
    """
    reader = _SupportReader(window_length)
    if isinstance(supports, str | os.PathLike):
        source = Path(supports).expanduser()
        if not source.exists():
            raise InputError(f"The supports {source} do not exist. Check the path.")
        if not (source / "masks").is_dir():
            images = read_annotation_files(source)
            reader.load_frames([image.image for image in images], video)
            return reader.read_annotations(images)
        pairs: list[Any] = list_mask_pairs(source)
    else:
        pairs = list(supports)
    for index, pair in enumerate(pairs):
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InputError(
                f"supports[{index}] is not a pair. Pass a support directory or a list of "
                "(image, mask) pairs."
            )
    reader.load_frames([image for image, _ in pairs], video)
    return [reader.read_pair(x, mask, f"supports[{i}]") for i, (x, mask) in enumerate(pairs)]


class _SupportReader:
    def __init__(self, window_length: int) -> None:
        self._window_length, self._masks = window_length, MaskReader()
        self._frames: dict[Any, np.ndarray] = {}

    def load_frames(self, images: Sequence[Any], video: FrameSource | None) -> None:
        """Reads, in one pass, those of `images` that name frames of `video`."""
        if not 1 <= len(images) <= MAX_SUPPORT_COUNT:
            raise InputError(f"There are {len(images)} supports. Give 1 to {MAX_SUPPORT_COUNT}.")
        keys: list[Any] = [image for image in images if isinstance(image, Integral | FrameName)]
        self._frames = video.read_frames(keys) if video and keys else {}
        for key in keys:
            if key not in self._frames:
                raise InputError(
                    f"A support has no image, and the video has no frame {key!r} that can be read "
                    "in advance. Put its image in images/, or name it as a frame, such as 00012."
                )

    def read_pair(self, image: Any, mask: MaskSource, name: str) -> SupportImage:
        support = self._read_image(image, name)
        if isinstance(mask, Prompt | Mapping):
            prompts = {1: mask} if isinstance(mask, Prompt) else mask
            if not all(
                i in range(1, MAX_OBJECT_ID + 1) and isinstance(x, Prompt)
                for i, x in prompts.items()
            ):
                raise InputError(
                    f"{name} must map object ids from 1 to {MAX_OBJECT_ID} to prompts."
                )
            return _add_objects(
                support, name, support.ids, {int(i): [x] for i, x in prompts.items()}
            )
        if isinstance(mask, str | os.PathLike):
            name, ids = str(mask), self._masks.read(Path(mask).expanduser())
        else:
            ids = convert_to_ids(np.asarray(mask), f"The mask of {name}")
        _check_size(name, ids.shape, support)
        return _add_objects(support, name, ids, {})

    def read_annotations(self, images: Sequence[AnnotatedImage]) -> list[SupportImage]:
        object_ids, supports = number_objects(images), []
        labels = {object_id: label for (label, _), object_id in object_ids.items()}
        for name, image, size, shapes in images:
            support = self._read_image(image, name)._replace(labels=labels)
            _check_size(name, size or support.ids.shape, support)
            with report_malformed_file(Path(name), ANNOTATION_CONTENT):
                ids, prompts = convert_shapes(shapes, support.ids.shape, object_ids)
            supports.append(_add_objects(support, name, ids, prompts))
        return supports

    def _read_image(self, image: Any, support_name: str) -> SupportImage:
        """Returns a support without objects, named after its image."""
        name = f"the image of {support_name}"
        if is_video_frame := isinstance(image, Integral | FrameName):
            name, frames = f"frame {image} of the video", [self._frames[image]]
        elif isinstance(image, bytes):
            frames = [convert_to_rgb(open_image(Path(support_name), image))]
        elif isinstance(image, str | os.PathLike):
            name, frames = str(image), _read_frames(Path(image).expanduser(), self._window_length)
        else:
            arrays = np.asarray(image)[: self._window_length] if np.ndim(image) == 4 else [image]
            frames = [check_image_array(x, f"T{name[1:]}") for x in arrays]
        window = None
        if self._window_length > 1:
            if len(frames) == 1 or len({frame.shape for frame in frames}) > 1:
                raise InputError(
                    f"This model compares motion, but {name} is not several frames of one size. "
                    "Put a video file or a frame directory in clips/, or pass an array of frames."
                )
            window = np.stack(next(iterate_windows(frames, self._window_length)))
        # Supports are encoded later, by when a camera may have reused the caller's buffer.
        pixels = frames[0] if is_video_frame else frames[0].copy()
        support = SupportImage(name, pixels, np.zeros(pixels.shape[:2], np.uint8), [], window)
        return support._replace(origin="video") if is_video_frame else support


def _read_frames(path: Path, max_count: int) -> list[np.ndarray]:
    if path.suffix.lower() in IMAGE_SUFFIXES and (max_count == 1 or path.suffix.lower() != ".gif"):
        return [read_image(path)]
    return list(islice(FrameSource(path), max_count))


def _check_size(name: str, size: tuple[int, ...], image: SupportImage) -> None:
    if size != image.ids.shape:
        raise InputError(
            f"The support mask {name} is {format_size(size)}, but {image.name} is "
            f"{format_size(image.ids.shape)}. Export the mask at the image's displayed size."
        )


def _add_objects(
    image: SupportImage, name: str, ids: np.ndarray, prompts: Mapping[int, Sequence[Prompt]]
) -> SupportImage:
    prompts = {
        object_id: [x.validate(ids.shape, f"Object {object_id} of {name}") for x in members]
        for object_id, members in prompts.items()
    }
    object_ids = sorted({*list_values(ids).tolist(), *prompts} - {0, VOID})
    if not object_ids:
        raise InputError(
            f"The support mask {name} is empty: all {ids.size} pixels are background. Mark the "
            "object with the value 1 or 255, or remove this support."
        )
    return image._replace(name=name, ids=ids, object_ids=object_ids, prompts=prompts)
