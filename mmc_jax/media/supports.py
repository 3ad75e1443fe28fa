"""Reading and validating support images and their masks."""

import os
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from mmc_jax.errors import InputError, format_names
from mmc_jax.media.images import (
    IMAGE_SUFFIXES,
    check_image_array,
    format_size,
    list_images,
    list_visible_entries,
    read_image,
)
from mmc_jax.media.masks import VOID, MaskReader, convert_to_ids
from mmc_jax.media.windows import iterate_windows

type PathLike = str | os.PathLike[str]
type ImageSource = PathLike | np.ndarray | Image.Image
type Supports = PathLike | Iterable[tuple[ImageSource, ImageSource]]

MAX_SUPPORT_COUNT = 256


class SupportImage(NamedTuple):
    name: str  # Names the mask in messages.
    pixels: np.ndarray
    ids: np.ndarray
    object_ids: list[int]
    window: np.ndarray | None = None  # For a dynamic stream: `pixels` and the following frames.


def read_supports(supports: Supports, window_length: int = 1) -> Iterator[SupportImage]:
    """Reads a support directory, or (image, mask) pairs of paths or arrays.

    A clip may replace an image. Its mask belongs to its first frame.
    """
    if isinstance(supports, str | os.PathLike):
        supports = _list_support_directory(Path(supports).expanduser())
    pairs = list(supports)
    if not 1 <= len(pairs) <= MAX_SUPPORT_COUNT:
        raise InputError(f"There are {len(pairs)} supports. Give 1 to {MAX_SUPPORT_COUNT}.")
    mask_reader = MaskReader()
    for index, pair in enumerate(pairs):
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InputError(
                f"supports[{index}] is not a pair. Pass a support directory or a list of "
                "(image, mask) pairs."
            )
        yield _read_pair(*pair, f"supports[{index}]", mask_reader, window_length)


def _list_support_directory(directory: Path) -> list[tuple[Path, Path]]:
    source_name = "clips" if (directory / "clips").is_dir() else "images"
    if source_name == "clips" and (directory / "images").is_dir():
        raise InputError(f"{directory} holds both images/ and clips/. Keep one of them.")
    for name in (source_name, "masks"):
        if not (directory / name).is_dir():
            raise InputError(
                f"{directory / name} is not a directory. A support directory holds masks/ and "
                "images/ or clips/, whose files are paired by stem."
            )
    list_sources = _list_clips if source_name == "clips" else list_images
    images, masks = list_sources(directory / source_name), list_images(directory / "masks")
    unpaired = [
        path for stem, path in (images | masks).items() if (stem in images) != (stem in masks)
    ]
    if unpaired:
        raise InputError(
            f"These support files have no counterpart with the same stem: {format_names(unpaired)}."
            f" Give each file in {source_name}/ a mask in masks/, such as cat.jpg and cat.png."
        )
    if not images:
        raise InputError(
            f"{directory / source_name} has no {source_name}. Add at least one, with its mask."
        )
    return [(path, masks[stem]) for stem, path in images.items()]


def _list_clips(directory: Path) -> dict[str, Path]:
    clips: dict[str, Path] = {}
    for path in list_visible_entries(directory):
        if path.name.lower() in ("thumbs.db", "desktop.ini"):
            continue
        stem = path.name if path.is_dir() else path.stem
        if clips.setdefault(stem, path) != path:
            raise InputError(f"{clips[stem]} and {path} have the same stem. Rename one of them.")
    return clips


def _read_frames(source: ImageSource, name: str, max_count: int) -> list[np.ndarray]:
    if not isinstance(source, str | os.PathLike):
        frames = np.asarray(source)[:max_count] if np.ndim(source) == 4 else [source]  # type: ignore[arg-type]
        # Supports are encoded later, by when a camera may have reused the caller's buffer.
        return [check_image_array(frame, name[0].upper() + name[1:]).copy() for frame in frames]
    path = Path(source).expanduser()
    if path.suffix.lower() in IMAGE_SUFFIXES and (max_count == 1 or path.suffix.lower() != ".gif"):
        return [read_image(path)]
    from mmc_jax.media.video import Video  # Arrays and images are read without PyAV.

    return [frame.pixels for frame in islice(Video(path), max_count)]


def _read_pair(
    image: ImageSource,
    mask: ImageSource,
    pair_name: str,
    mask_reader: MaskReader,
    window_length: int,
) -> SupportImage:
    image_name = str(image) if isinstance(image, str | os.PathLike) else f"the image of {pair_name}"
    frames = _read_frames(image, image_name, window_length)
    pixels, window = frames[0], None
    if window_length > 1:
        if len(frames) == 1 or len({frame.shape for frame in frames}) > 1:
            raise InputError(
                f"This model compares motion, but {image_name} is not several frames of one size. "
                "Put a video file or a frame directory in clips/, or pass an array of frames."
            )
        window = np.stack(next(iterate_windows(frames, window_length)))
    if isinstance(mask, str | os.PathLike):
        name, ids = str(mask), mask_reader.read(Path(mask).expanduser())
    else:
        name, ids = pair_name, convert_to_ids(np.asarray(mask), f"The mask of {pair_name}")

    if ids.shape != pixels.shape[:2]:
        raise InputError(
            f"The support mask {name} is {format_size(ids.shape)}, but {image_name} is "
            f"{format_size(pixels.shape)}. Export the mask at the image's displayed size."
        )
    object_ids = [int(value) for value in np.unique(ids) if value not in (0, VOID)]
    if not object_ids:
        raise InputError(
            f"The support mask {name} is empty: all {ids.size} pixels are background. Mark the "
            "object with the value 1 or 255, or remove this support."
        )
    return SupportImage(name, pixels, ids, object_ids, window)
