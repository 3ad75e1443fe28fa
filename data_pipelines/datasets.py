"""Preparing and opening datasets in a data directory."""

import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

from mmc_jax.data_pipelines import (
    a2d,
    coco,
    davis,
    generated_actions,
    generated_sentences,
    generated_videos,
    mevis,
    ref_davis,
    ref_youtube_vos,
    youtube_vis,
)
from mmc_jax.data_pipelines.index_writing import write_index
from mmc_jax.data_pipelines.record_index import (
    INDEX_FILENAME,
    METADATA_FILENAME,
    RecordIndex,
    read_index,
)
from mmc_jax.errors import InputError, check_choice
from mmc_jax.files import compute_sha256, read_json
from mmc_jax.storage import is_file

# Each module has find_annotation_file and read_annotations, and may have compute_fingerprint.
LAYOUTS = {
    "youtube_vis": youtube_vis,
    "coco": coco,
    "davis": davis,
    "a2d": a2d,
    "mevis": mevis,
    "ref_youtube_vos": ref_youtube_vos,
    "ref_davis": ref_davis,
    "generated_sentences": mevis,
    "generated_videos": youtube_vis,
    "generated_motion": a2d,
    "generated_looks": a2d,
}
GENERATORS: dict[str, Callable[[Path], None]] = {
    "generated_videos": generated_videos.write_dataset,
    "generated_sentences": generated_sentences.write_dataset,
    "generated_motion": partial(generated_actions.write_dataset, cue="motion"),
    "generated_looks": partial(generated_actions.write_dataset, cue="looks"),
}
VERSION = "1.0.0"


def prepare_dataset(
    name: str,
    source: Path,
    data_directory: Path,
    annotation_path: Path | None = None,
    beam_flags: list[str] | None = None,
) -> RecordIndex:
    """Builds TFRecords and their index. An existing dataset is kept if its source is the same."""
    annotation_path = annotation_path or LAYOUTS[name].find_annotation_file(source)
    compute_fingerprint = getattr(
        LAYOUTS[name], "compute_fingerprint", lambda path, _: compute_sha256(path)
    )
    fingerprint = compute_fingerprint(annotation_path, source)
    directory = data_directory / name / VERSION
    if not directory.exists():
        _build_records(name, source, data_directory, annotation_path, fingerprint, beam_flags)
    elif not is_file(directory / METADATA_FILENAME) or (
        read_json(directory / METADATA_FILENAME).get("fingerprint") != fingerprint
    ):
        raise InputError(
            f"{directory} holds a dataset that was not built from {annotation_path} as it is now. "
            "Use another --data_dir, or delete that directory."
        )
    if not (directory / INDEX_FILENAME).exists():
        write_index(directory)
    return read_index(directory)


def open_dataset(
    name: str, data_directory: Path, cache_directory: Path | None = None
) -> RecordIndex:
    """Opens a prepared dataset. Generated videos are prepared on first use."""
    check_choice("data.name", name, LAYOUTS)
    directory = data_directory / name / VERSION
    if (directory / INDEX_FILENAME).exists():
        return read_index(directory, cache_directory)
    if name not in GENERATORS:
        raise InputError(
            f"{data_directory} holds no prepared {name} dataset. Check data.data_dir, or run "
            f"`prepare {name} --source DIR --data_dir {data_directory}`."
        )
    with tempfile.TemporaryDirectory() as source:
        GENERATORS[name](Path(source))
        prepare_dataset(name, Path(source), data_directory)
    return read_index(directory, cache_directory)


def _build_records(
    name: str,
    source: Path,
    data_directory: Path,
    annotation_path: Path,
    fingerprint: str,
    beam_flags: list[str] | None,
) -> None:
    # Only building needs TFDS, which takes seconds to import.
    import tensorflow_datasets as tfds

    from mmc_jax.data_pipelines.builders import BUILDERS

    annotations = LAYOUTS[name].read_annotations(annotation_path, source)
    metadata = {
        "release": name.replace("_", " ") if name in GENERATORS else annotations.release,
        "fingerprint": fingerprint,
        "class_names": annotations.class_names,
        **annotations.metadata,
    }
    builder = BUILDERS[name](
        annotations=annotations, metadata=metadata, beam_flags=beam_flags, data_dir=data_directory
    )
    # TFDS writes to a temporary directory and renames it, so a failure leaves no dataset.
    # It also creates a download directory, and announces a download, although there is none.
    with tempfile.TemporaryDirectory() as download_directory, redirect_stdout(None):
        download_config = tfds.download.DownloadConfig(try_download_gcs=False)
        builder.download_and_prepare(
            download_dir=download_directory, download_config=download_config
        )
