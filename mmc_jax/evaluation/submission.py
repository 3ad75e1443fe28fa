"""The zip that a benchmark's server takes."""

import io
import zipfile
from pathlib import Path

from PIL import Image

from mmc_jax.errors import InputError
from mmc_jax.files import replace_atomically
from mmc_jax.media.images import format_size
from mmc_jax.storage import write_locally
from mmc_jax.tasks.catalog import Catalog
from mmc_jax.tasks.expressions import Split

PREFIXES = {"mevis": "", "ref_youtube_vos": "Annotations/"}


def write_submission(
    path: Path, mask_root: Path, catalog: Catalog, split: Split, benchmark: str
) -> int:
    """Checks that every expression has every frame at its size. Returns the number of masks."""
    count = 0
    with (
        replace_atomically(path) as temporary_path,
        write_locally(temporary_path) as local_path,  # A zip needs to seek, which a bucket cannot.
        zipfile.ZipFile(local_path, "w") as archive,
    ):
        for video in split.videos:
            for frame in catalog.get_video_frames(video.video_index):
                for expression in video.expressions:
                    name = f"{video.name}/{expression.name}/{catalog.frame_names[frame]}.png"
                    data = _read_checked_mask(mask_root / name, catalog.get_frame_size(frame))
                    archive.writestr(PREFIXES[benchmark] + name, data)
                    count += 1
    return count


def _read_checked_mask(path: Path, size: tuple[int, int]) -> bytes:
    try:
        with Image.open(io.BytesIO(data := path.read_bytes())) as image:
            is_valid = (image.mode, image.height, image.width) == ("L", *size)
            image.verify()
    except (OSError, SyntaxError):
        is_valid = False
    if not is_valid:
        raise InputError(
            f"{path} is missing, or is no greyscale PNG of {format_size(size)}. Delete "
            f"{path.parents[3]} and run `eval` again."
        )
    return data
