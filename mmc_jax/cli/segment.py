"""The `segment` command."""

import hashlib
import json
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from mmc_jax import __version__
from mmc_jax.errors import InputError
from mmc_jax.files import (
    check_outputs_absent,
    stage_outputs,
)
from mmc_jax.inference.journal import has_results, open_journal, resume_results
from mmc_jax.inference.outputs import OUTPUT_NAMES, write_segmentation
from mmc_jax.inference.segmentation import Segmentation
from mmc_jax.inference.segmenter import Segmenter
from mmc_jax.inference.summary import (
    SUMMARY_FILENAME,
    name_directories,
    read_directory_names,
    write_summary,
)
from mmc_jax.media.prompts import group_prompts
from mmc_jax.media.video import Video
from mmc_jax.storage import is_remote
from mmc_jax.weights.model_directory import find_model_directory

SUPPORT_OPTIONS = ("quality", "support_source", "refine", "track", "voting", "window_stride")
TEXT_OPTIONS = ("sampling", "sub_video_length")
SHARED_SETTINGS = ("instances", "start", "end", "fps", "dtype")


def run(arguments: Namespace) -> None:
    output_directory, sentences = arguments.output, arguments.text or []
    subdirectories = name_directories(sentences)
    names = _list_replaced_outputs(arguments, subdirectories)
    video = Video(arguments.video, arguments.start, arguments.end, arguments.fps)
    segmentation, settings = _prepare_segmentation(arguments, video)
    video = segmentation.frames.video or video  # It may have gained the supports' frames.
    class_names: list[Any] = [{1: sentence} for sentence in sentences] or [segmentation.labels]
    labels = dict(zip(subdirectories or ["."], class_names, strict=True))
    with (
        open_journal(output_directory, _identify_run(arguments, segmentation, settings)) as journal,
        stage_outputs(output_directory, names, overwrite=arguments.overwrite) as staging,
    ):
        if has_results(journal):
            print(f"Continuing the unfinished run in {output_directory}.")
        results = segmentation.finish_results(resume_results(journal, segmentation.segment))
        targets = {staging / name: x for name, x in labels.items()}
        written = write_segmentation(video, results, targets, arguments.cutouts)
        inputs = {"video": video.path.name, "model": arguments.model, "settings": settings}
        write_summary(staging, inputs, labels, written)
    unit = "masks per sentence" if subdirectories else "masks"
    print(f"Wrote {written.frame_count} {unit} to {output_directory}.")
    if written.error:
        raise written.error


def _prepare_segmentation(
    arguments: Namespace, video: Video
) -> tuple[Segmentation, dict[str, Any]]:
    """Also returns the settings that the results depend on."""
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


def _list_replaced_outputs(arguments: Namespace, subdirectories: Sequence[str]) -> list[str]:
    """They include every output of an earlier run, so that none stays beside the new ones."""
    names = {*OUTPUT_NAMES, *subdirectories}
    if arguments.overwrite:
        names |= read_directory_names(arguments.output)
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
    content = [__version__, versions, settings, segmentation.compute_fingerprint()]
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]
