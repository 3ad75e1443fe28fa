"""Reading videos in DAVIS's layout, in which a mask's palette index is its class."""

import hashlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmc_jax.data_pipelines.annotations import Annotations, SourceFrame
from mmc_jax.data_pipelines.image_encoding import read_encoded_image
from mmc_jax.data_pipelines.index_masks import check_mask_size, open_index_mask, split_ids
from mmc_jax.errors import InputError, format_names
from mmc_jax.files import compute_sha256, read_json, report_malformed_file
from mmc_jax.media.images import list_images, list_visible_entries
from mmc_jax.media.mask_arrays import list_values
from mmc_jax.media.masks import VOID, MaskReader

LABELS_FILENAME = "labels.json"


def find_annotation_file(source: Path) -> Path:
    for directory in (source / "Annotations" / "480p", source / "Annotations"):
        if directory.is_dir():
            return directory
    raise InputError(
        f"{source} has no Annotations/. Pass the directory that holds it and JPEGImages/."
    )


def compute_fingerprint(path: Path, source: Path) -> str:
    files = [x for _, masks in _list_masks(path) for x in masks.values()]
    files += [x for x in [source / LABELS_FILENAME] if x.exists()]
    return hashlib.sha256(
        repr([(x.parts[-2:], compute_sha256(x)) for x in files]).encode()
    ).hexdigest()


def read_annotations(path: Path, source: Path) -> Annotations:
    """Frames without a mask are left out."""
    frame_root = source / "JPEGImages" / ("480p" if path.name == "480p" else "")
    videos, class_ids = [], set[int]()
    for name, masks in _list_masks(path):
        frames = list_images(frame_root / name) if (frame_root / name).is_dir() else {}
        if unpaired := [x for stem, x in masks.items() if stem not in frames]:
            raise InputError(f"{frame_root / name} has no frame for {format_names(unpaired, 3)}.")
        videos.append(IndexedVideo(name, [frames[stem] for stem in masks], list(masks.values())))
        class_ids.update(i for x in masks.values() for i in list_values(_read_ids(x)).tolist())
    if not (class_ids := class_ids - {0, VOID}):
        raise InputError(f"{path} has no masks. Put them in VIDEO/FRAME.png.")
    names = {i: f"class {i}" for i in sorted(class_ids)}
    if (labels_path := source / LABELS_FILENAME).exists():
        with report_malformed_file(labels_path, 'names by palette index, such as {"1": "cat"}'):
            labels = read_json(labels_path)
            names = {i: str(labels[str(i)]) for i in names}
    return Annotations(path, "videos in DAVIS layout", names, iter(videos))


class IndexedVideo(NamedTuple):
    name: str
    frame_paths: list[Path]
    mask_paths: list[Path]

    @property
    def frame_count(self) -> int:
        return len(self.frame_paths)

    def list_readers(self, annotation_path: Path) -> list[Callable[[], list[SourceFrame]]]:
        return [
            partial(_read_frame, *x) for x in zip(self.frame_paths, self.mask_paths, strict=True)
        ]


def _read_frame(path: Path, mask_path: Path) -> list[SourceFrame]:
    (image, size), ids = read_encoded_image(path), _read_ids(mask_path)
    check_mask_size(mask_path, ids, path, size)
    return [SourceFrame(path.stem, size, image, split_ids(ids, (0, VOID)))]


def _read_ids(path: Path) -> np.ndarray:
    return MaskReader().convert_image(open_index_mask(path), path)


def _list_masks(directory: Path) -> Iterator[tuple[str, dict[str, Path]]]:
    for path in list_visible_entries(directory):
        if path.is_dir() and (masks := list_images(path)):
            yield path.name, masks
