"""Reading and validating support images and their masks."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from mmc_jax.errors import InputError, format_names
from mmc_jax.media.images import check_image_array, format_size, list_images, read_image
from mmc_jax.media.masks import VOID, MaskReader, convert_to_ids

type PathLike = str | os.PathLike[str]
type ImageSource = PathLike | np.ndarray | Image.Image
type Supports = PathLike | Iterable[tuple[ImageSource, ImageSource]]

MAX_SUPPORT_COUNT = 256


class SupportImage(NamedTuple):
    name: str  # Names the mask in messages.
    pixels: np.ndarray
    ids: np.ndarray
    object_ids: list[int]


def read_supports(supports: Supports) -> Iterator[SupportImage]:
    """Reads a support directory, or (image, mask) pairs of paths or arrays."""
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
        yield _read_pair(*pair, f"supports[{index}]", mask_reader)


def _list_support_directory(directory: Path) -> list[tuple[Path, Path]]:
    for name in ("images", "masks"):
        if not (directory / name).is_dir():
            raise InputError(
                f"{directory / name} is not a directory. A support directory holds images/ and "
                "masks/, whose files are paired by stem."
            )
    images, masks = list_images(directory / "images"), list_images(directory / "masks")
    unpaired = [
        path for stem, path in (images | masks).items() if (stem in images) != (stem in masks)
    ]
    if unpaired:
        raise InputError(
            f"These support files have no counterpart with the same stem: {format_names(unpaired)}."
            " Give each file in images/ a mask in masks/, such as cat.jpg and cat.png."
        )
    if not images:
        raise InputError(f"{directory / 'images'} has no images. Add at least one, with its mask.")
    return [(path, masks[stem]) for stem, path in images.items()]


def _read_pair(
    image: ImageSource, mask: ImageSource, pair_name: str, mask_reader: MaskReader
) -> SupportImage:
    if isinstance(image, str | os.PathLike):
        image_name, pixels = str(image), read_image(Path(image).expanduser())
    else:
        image_name = f"the image of {pair_name}"
        # Supports are encoded later, by when a camera may have reused the caller's buffer.
        pixels = check_image_array(image, f"The image of {pair_name}").copy()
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
    return SupportImage(name, pixels, ids, object_ids)
