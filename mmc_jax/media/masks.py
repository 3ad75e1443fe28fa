"""Reading masks as object ids, and writing them as palette PNGs."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from mmc_jax.errors import InputError
from mmc_jax.media.images import open_image
from mmc_jax.media.mask_arrays import list_values

VOID = 255  # Beside other ids, this one marks pixels that belong to no object and are not scored.
MAX_OBJECT_ID = 254
# A grey or colour mask with more distinct values is a soft or lossy one, not a label map.
MAX_DISTINCT_LABELS = 64


def _create_palette() -> np.ndarray:
    """Returns the PASCAL VOC palette, which DAVIS also uses."""
    ids = np.arange(256)[:, None]
    channels = np.arange(3)
    bits = [(ids >> (3 * bit + channels) & 1) << (7 - bit) for bit in range(3)]
    return np.sum(bits, axis=0, dtype=np.uint8)


PALETTE = _create_palette()


def write_mask(path: Path, ids: np.ndarray) -> None:
    image = Image.fromarray(ids.astype(np.uint8, copy=False))
    image.putpalette(PALETTE.tobytes())
    _write_png(path, image)


def write_binary_mask(path: Path, mask: np.ndarray) -> None:
    """Writes 0 and 255 in 8-bit grey, as the referring benchmarks require."""
    _write_png(path, Image.fromarray(mask.view(np.uint8) * np.uint8(255)))


def _write_png(path: Path, image: Image.Image) -> None:
    buffer = io.BytesIO()  # Pillow cannot open a path in a bucket.
    image.save(buffer, "PNG", compress_level=3)
    path.write_bytes(buffer.getvalue())


def _pack_colors(rgb: np.ndarray) -> np.ndarray:
    channels = rgb.astype(np.int32)
    return channels[..., 0] << 16 | channels[..., 1] << 8 | channels[..., 2]


class MaskReader:
    """Reads masks that belong together, so that a colour has the same id in all of them.

    Palette indices and grey levels are ids. A colour of `PALETTE` has its index, and any other
    colour gets the lowest id that no earlier colour has.
    """

    def __init__(self) -> None:
        self._color_ids: dict[int, int] = {0: 0}

    def read(self, path: Path) -> np.ndarray:
        """Returns uint8 object ids, with 0 for background and `VOID` for ignored pixels."""
        return self.convert_image(open_image(path), path)

    def convert_image(self, image: Image.Image, path: Path) -> np.ndarray:
        if image.mode == "P":
            indices = np.asarray(image)
            is_grey_ramp = image.getpalette() == np.arange(256).repeat(3).tolist()
            if is_grey_ramp and _is_soft(indices):
                return _threshold(indices)
            return convert_to_ids(indices, path)

        if image.has_transparency_data:
            rgba = np.asarray(image.convert("RGBA"))
            pixels, alpha = rgba[..., :3], rgba[..., 3]
            if alpha.min() < alpha.max():
                covered = _threshold(alpha)
                pixels = pixels * covered[..., None]
                colors = _pack_colors(pixels)
                if colors[covered > 0].min() == 0 or _is_soft(colors):  # A cut-out, not labels.
                    return covered
        else:
            is_single_channel = len(image.getbands()) == 1
            pixels = np.asarray(image if is_single_channel else image.convert("RGB"))
        return self._convert_pixels(pixels, image.format in ("JPEG", "MPO"), path)

    def _convert_pixels(self, pixels: np.ndarray, is_lossy: bool, path: Path) -> np.ndarray:
        if pixels.ndim == 3 and (pixels == pixels[..., :1]).all():
            pixels = pixels[..., 0]
        values = pixels if pixels.ndim == 2 else _pack_colors(pixels)
        if is_lossy or _is_soft(values):
            return _threshold_single_object(pixels, path)
        if pixels.ndim == 2:
            return convert_to_ids(values, path)
        colors = list_values(values)
        if len(colors) > 1 and colors[0] != 0:
            raise InputError(
                f"The mask {path} has no black pixel, so its background is ambiguous. Use black "
                "for the background."
            )
        ids = np.array([self._get_color_id(int(color), path) for color in colors], np.uint8)
        return ids[np.searchsorted(colors, values)]

    def _get_color_id(self, color: int, path: Path) -> int:
        if color not in self._color_ids:
            palette_ids = np.flatnonzero(_pack_colors(PALETTE) == color).tolist()
            used_ids = set(self._color_ids.values())
            candidates = [i for i in (*palette_ids, *range(1, VOID)) if i not in used_ids]
            if not candidates:
                raise InputError(
                    f"With {path}, the masks have more than {MAX_OBJECT_ID} colours. Give each "
                    "object the same colour in every mask."
                )
            self._color_ids[color] = candidates[0]
        return self._color_ids[color]


def convert_to_ids(values: np.ndarray, source: object) -> np.ndarray:
    """Validates a 2D label array. Only 0 and 255, or 0 and 65535, is the single object 1."""
    if values.ndim != 2 or values.dtype.kind not in "biuf":
        raise InputError(
            f"{source} has shape {values.shape} and dtype {values.dtype}. Pass a boolean or "
            "integer array of shape (height, width)."
        )
    labels = list_values(values)
    if labels[labels != 0].tolist() in ([255], [65535]):
        return (values != 0).astype(np.uint8)
    if len(invalid := labels[~np.isin(labels, np.arange(VOID + 1))]):
        raise InputError(
            f"{source} contains the value {invalid[0]}. Use 0 for background and integer object "
            f"ids from 1 to {MAX_OBJECT_ID}."
        )
    return values.astype(np.uint8)


def _is_soft(values: np.ndarray) -> bool:
    """Distinguishes antialiased or blurred edges from the solid regions of a label map."""
    labels = list_values(values)
    labels = labels[labels != 0]
    has_only_small_ids = (labels[labels != VOID] <= MAX_DISTINCT_LABELS).all()
    if len(labels) < 2 or (values.dtype.kind != "f" and has_only_small_ids):
        return False
    if len(labels) > MAX_DISTINCT_LABELS:
        return True
    # An edge level has almost no pixel whose whole 2x2 neighbourhood has that level.
    corner = values[:-1, :-1]
    is_solid = (
        (corner == values[1:, :-1]) & (corner == values[:-1, 1:]) & (corner == values[1:, 1:])
    )
    solid_values = corner[is_solid & (corner != 0)]
    solid_counts = np.bincount(np.searchsorted(labels, solid_values), minlength=len(labels))
    counts = np.bincount(np.searchsorted(labels, values[values != 0]))
    is_edge = solid_counts < counts / 10
    # The largest value is an object's own level, or a thin void outline.
    return bool(is_edge[:-1].any())


def _threshold(intensity: np.ndarray) -> np.ndarray:
    return (intensity > intensity.max() / 2).astype(np.uint8)


def _threshold_single_object(pixels: np.ndarray, path: Path) -> np.ndarray:
    """Thresholds a soft or lossy mask, unless that could merge or lose objects."""
    channels = np.atleast_3d(pixels).astype(np.float32)
    intensity = channels.max(axis=-1)
    if not intensity.any():
        return np.zeros(intensity.shape, np.uint8)
    full_scale = 1 if pixels.dtype.kind == "f" else 255
    # Interior pixels of one object all have about the same colour.
    interior = intensity > 0.1 * intensity.max()
    for axis in np.flatnonzero(np.array(intensity.shape) > 1):
        gradient = np.abs(np.gradient(channels, axis=int(axis))).max(axis=-1)
        interior &= gradient <= 0.005 * intensity.max()
    colors = channels[interior] if interior.any() else channels[intensity == intensity.max()]
    color = np.median(colors, axis=0)
    is_outlier = np.abs(colors - color).max(axis=-1) > 0.25 * color.max()
    if is_outlier.mean() > 0.02 or color.max() < 0.25 * full_scale:
        raise InputError(
            f"The mask {path} has soft edges or compression artefacts, and is not one bright "
            "colour on black, so its objects are ambiguous. Save it as a PNG with one exact value "
            "per object."
        )
    return (channels @ color > color @ color / 2).astype(np.uint8)
