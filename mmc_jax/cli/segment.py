"""The `segment` command."""

import hashlib
import json
import re
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock

from mmc_jax.errors import InputError
from mmc_jax.files import (
    check_outputs_absent,
    read_json,
    remove_staging_directories,
    report_malformed_file,
    stage_outputs,
    write_json,
)
from mmc_jax.inference.journal import STATE_FILENAME, resume_results
from mmc_jax.inference.outputs import OUTPUT_NAMES, write_segmentation
from mmc_jax.inference.segmentation import Segmentation
from mmc_jax.inference.segmenter import Segmenter
from mmc_jax.media.prompts import group_prompts
from mmc_jax.media.video import Video
from mmc_jax.storage import is_remote, remove_tree
from mmc_jax.weights.model_directory import find_model_directory

SUMMARY_FILENAME = "summary.json"
UNFINISHED_DIRECTORY = ".unfinished"
MAX_NAME_CHARACTERS = 40
SUPPORT_OPTIONS = ("quality", "support_source", "refine", "track", "voting", "window_stride")
TEXT_OPTIONS = ("sampling", "sub_video_length")
SHARED_SETTINGS = ("instances", "start", "end", "fps", "dtype")


def run(arguments: Namespace) -> None:
    output_directory, sentences = arguments.output, arguments.text or []
    subdirectories = (
        [_name_directory(*pair) for pair in enumerate(sentences, 1)] if len(sentences) > 1 else []
    )
    names = _list_replaced_outputs(arguments, subdirectories)
    segmentation, settings = _prepare_segmentation(arguments)
    video = segmentation.frames.video
    assert video is not None
    directories = subdirectories or ["."]
    labels: list[Any] = [{1: sentence} for sentence in sentences] or [segmentation.labels]

    with (
        _open_journal(
            output_directory, _identify_run(arguments, segmentation, settings)
        ) as journal,
        stage_outputs(output_directory, names, overwrite=arguments.overwrite) as staging,
    ):
        results = segmentation.finish_results(resume_results(journal, segmentation.segment))
        targets = {staging / name: x for name, x in zip(directories, labels, strict=True)}
        written = write_segmentation(video, results, targets, arguments.cutouts)
        objects = [
            {
                "directory": name,
                "id": object_id,
                "class_id": class_id,
                "label": names_by_id[class_id],
            }
            for name, names_by_id, class_ids in zip(
                directories, labels, written.class_ids, strict=True
            )
            for object_id, class_id in sorted(({i: i for i in names_by_id} | class_ids).items())
        ]
        summary = {"video": video.path.name, "model": arguments.model, "settings": settings}
        summary |= {"frame_count": written.frame_count, "objects": objects}
        write_json(
            staging / SUMMARY_FILENAME, summary | {"error": written.error and str(written.error)}
        )
    print(
        f"Wrote {written.frame_count} masks{' per sentence' * bool(subdirectories)} to "
        f"{output_directory}."
    )
    if written.error:
        raise written.error


def _prepare_segmentation(arguments: Namespace) -> tuple[Segmentation, dict[str, Any]]:
    """Also returns the settings that the results depend on."""
    video = Video(arguments.video, arguments.start, arguments.end, arguments.fps)
    segmenter = Segmenter.from_pretrained(arguments.model, dtype=arguments.dtype)
    values = vars(arguments)
    options = {key: values[key] for key in (TEXT_OPTIONS if arguments.text else SUPPORT_OPTIONS)}
    settings = options | {key: values[key] for key in SHARED_SETTINGS}
    options |= {"instances": arguments.instances, "show_progress": True}
    if arguments.text:
        return segmenter.prepare_sentences(video, arguments.text, **options), settings
    supports = arguments.support
    if supports is None:
        prompts = group_prompts(arguments.box, arguments.point, arguments.exclude)
        frame = video.read_frame_at(arguments.start if arguments.at is None else arguments.at)
        supports = [(frame.pixels, dict(enumerate(prompts, 1)))]
        settings |= {key: values[key] for key in ("box", "point", "exclude", "at")}
    return segmenter.segment_objects(video, supports, **options), settings


def _name_directory(number: int, sentence: str) -> str:
    words = re.findall(r"[^\W_]+", sentence[:MAX_NAME_CHARACTERS].lower())
    return "_".join([str(number), *words])


def _list_replaced_outputs(arguments: Namespace, subdirectories: Sequence[str]) -> list[str]:
    """They include every output of an earlier run, so that none stays beside the new ones."""
    names = {*OUTPUT_NAMES, *subdirectories}
    if arguments.overwrite and (path := arguments.output / SUMMARY_FILENAME).exists():
        with report_malformed_file(path, "the summary of an earlier run. Move it away"):
            earlier = {entry["directory"] for entry in read_json(path)["objects"]}
            names |= {name for name in earlier if re.fullmatch(r"\d\w*", name)}
    ordered = [*sorted(names), SUMMARY_FILENAME]
    support = arguments.support
    for path in [arguments.video, *([support, support / "masks"] if support else [])]:
        for name in ordered:
            if path.exists() and path.resolve().is_relative_to((arguments.output / name).resolve()):
                raise InputError(
                    f"Writing {arguments.output / name} would replace the input {path}. Choose "
                    "another --output."
                )
    if not arguments.overwrite:
        check_outputs_absent(arguments.output, ordered)
    return ordered


def _identify_run(
    arguments: Namespace, segmentation: Segmentation, settings: dict[str, Any]
) -> str:
    """Returns a name that changes with anything that the masks depend on."""
    paths = [arguments.video, find_model_directory(arguments.model)]
    files = [x for path in paths for x in (sorted(path.iterdir()) if path.is_dir() else [path])]
    # Hashing gigabytes would delay every start. A local file's `stat` includes its access time.
    versions = [
        repr((x.name, x.stat() if is_remote(x) else (x.stat().st_size, x.stat().st_mtime_ns)))
        for x in files
        if not x.is_dir()
    ]
    content = [metadata.version("mmc_jax"), versions, settings, segmentation.compute_fingerprint()]
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]


@contextmanager
def _open_journal(output_directory: Path, name: str) -> Iterator[Path]:
    """Yields a directory that remains if the block fails after something was saved in it."""
    root, is_new = output_directory / UNFINISHED_DIRECTORY, not output_directory.exists()
    root.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(root / "lock").acquire(blocking=False)
    except filelock.Timeout as error:
        raise InputError(
            f"Another process is writing to {output_directory}. Stop it, or use another --output."
        ) from error
    is_finished = False
    try:
        with lock:
            remove_staging_directories(output_directory)
            if (root / name / STATE_FILENAME).exists():
                print(f"Continuing the unfinished run in {output_directory}.")
            yield root / name
            is_finished = True
    finally:
        if is_finished or not any(root.glob(f"*/{STATE_FILENAME}")):
            remove_tree(root)
        if is_new:
            with suppress(OSError):  # Succeeds only if the directory is empty.
                output_directory.rmdir()
