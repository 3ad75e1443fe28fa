"""A dataset's palette or greyscale PNG masks."""

from collections.abc import Container
from pathlib import Path

import numpy as np
from PIL import Image

from mmc_jax.errors import InputError
from mmc_jax.media.images import format_size, open_image
from mmc_jax.media.mask_arrays import list_values


def open_index_mask(path: Path) -> Image.Image:
    """Frames are read in parallel, so colours could not be numbered consistently."""
    image = open_image(path, path.read_bytes())
    if image.mode not in ("P", "L", "1"):
        raise InputError(f"{path} is {image.mode}. Save it as a palette or greyscale PNG of ids.")
    return image


def check_mask_size(path: Path, ids: np.ndarray, frame_path: Path, size: tuple[int, int]) -> None:
    if ids.shape != size:
        raise InputError(
            f"{path} is {format_size(ids.shape)}, but {frame_path} is {format_size(size)}. Export "
            "the mask at the frame's size."
        )


def split_ids(ids: np.ndarray, omitted_ids: Container[int]) -> dict[int, np.ndarray]:
    return {int(i): ids == i for i in list_values(ids).tolist() if i not in omitted_ids}
