"""The encoded images that records hold."""

import io
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from mmc_jax.data_pipelines.tensorflow_runtime import tf
from mmc_jax.errors import InputError
from mmc_jax.media.images import convert_to_rgb, open_image

_OPTIONS = {"PNG": {"compress_level": 1}, "JPEG": {"quality": 95, "subsampling": 0}}


def encode_image(pixels: np.ndarray, file_format: str = "PNG") -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, file_format, **_OPTIONS[file_format])
    return buffer.getvalue()


def read_encoded_image(path: Path) -> tuple[bytes, tuple[int, int]]:
    """Returns the file's JPEG bytes or else a PNG, and the displayed height and width."""
    try:
        data = path.read_bytes()
    except (OSError, tf.errors.OpError) as error:
        raise InputError(f"Cannot read the image {path}: {error}. Restore the file.") from error
    image = open_image(path, data)  # Decoding it here finds a damaged file before training does.
    with Image.open(io.BytesIO(data)) as stored:
        # TensorFlow's decoder ignores EXIF rotation.
        is_upright = stored.getexif().get(ExifTags.Base.Orientation, 1) == 1
    if not (is_upright and image.format == "JPEG" and image.mode in ("RGB", "L")):
        data = encode_image(convert_to_rgb(image))
    return data, (image.height, image.width)
