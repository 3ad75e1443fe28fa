"""Reading image files and listing image directories."""

import io
import re
import warnings
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from mmc_jax.errors import InputError

# Pillow cannot read HEIC. It is listed so that such a frame is an error and is not skipped.
IMAGE_SUFFIXES = frozenset(
    f".{name}"
    for name in "avif bmp gif heic jfif jpeg jpg pgm png ppm tif tiff webp".split()  # noqa: SIM905
)
MAX_FRAME_PIXELS = 8192 * 8192


def format_size(shape: tuple[int, ...]) -> str:
    return f"{shape[1]}x{shape[0]} (width x height)"


def check_frame_size(height: int, width: int, source: object) -> None:
    if not 0 < height * width <= MAX_FRAME_PIXELS:
        raise InputError(
            f"{source} is {format_size((height, width))}. Use images of 1 to "
            f"{MAX_FRAME_PIXELS:,} pixels."
        )


def sort_naturally(paths: Iterable[Path]) -> list[Path]:
    """Sorts `frame2` before `frame10`, ignoring letter case."""

    def get_key(path: Path) -> tuple[list[int | str], str]:
        parts = re.split(r"(\d+)", path.stem.casefold())
        return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name

    return sorted(paths, key=get_key)


def list_visible_entries(directory: Path) -> list[Path]:
    return sort_naturally(path for path in directory.iterdir() if not path.name.startswith("."))


def list_images(directory: Path) -> dict[str, Path]:
    """Maps the stem of each visible image in `directory` to its path, in natural order."""
    images: dict[str, Path] = {}
    for path in list_visible_entries(directory):
        if path.suffix.lower() in IMAGE_SUFFIXES:
            if path.stem in images:
                raise InputError(
                    f"{images[path.stem]} and {path} have the same stem, which identifies a frame. "
                    "Remove or rename one of them."
                )
            images[path.stem] = path
    return images


def open_image(path: Path, data: bytes | None = None) -> Image.Image:
    """Returns the decoded image as it is displayed, after EXIF rotation. `data` is its file."""
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(path if data is None else io.BytesIO(data)) as image,
        ):
            check_frame_size(image.height, image.width, path)
            # A camera's MPO file is one photo followed by its previews.
            if getattr(image, "is_animated", False) and image.format != "MPO":
                raise InputError(
                    f"The image {path} holds several frames. Export them as separate files or as "
                    "a video."
                )
            ImageOps.exif_transpose(image, in_place=True)
            image.load()
            return image
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(
            f"Cannot read the image {path}: {error}. Restore the file, or save it as PNG or JPEG."
        ) from error


def convert_to_rgb(image: Image.Image) -> np.ndarray:
    if image.mode.startswith("I;16"):  # Pillow's own conversion clips at 255.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.asarray(image.convert("RGB"))


def read_image(path: Path) -> np.ndarray:
    """Returns uint8 RGB pixels."""
    return convert_to_rgb(open_image(path))


def check_image_array(image: object, source: str) -> np.ndarray:
    """Returns `image` as a uint8 RGB array."""
    pixels = convert_to_rgb(image) if isinstance(image, Image.Image) else np.asarray(image)
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[-1] != 3:
        raise InputError(
            f"{source} has shape {pixels.shape} and dtype {pixels.dtype}. Pass a uint8 RGB array "
            "of shape (height, width, 3)."
        )
    check_frame_size(pixels.shape[0], pixels.shape[1], source)
    return pixels
