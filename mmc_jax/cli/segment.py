"""The `segment` command."""

import re
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from mmc_jax.errors import InputError
from mmc_jax.files import check_outputs_absent, stage_outputs, write_json
from mmc_jax.inference.outputs import OUTPUT_NAMES, write_segmentation
from mmc_jax.inference.segmenter import Segmenter
from mmc_jax.media.video import Video

SUMMARY_FILENAME = "summary.json"
MAX_NAME_CHARACTERS = 40


def run(arguments: Namespace) -> None:
    output_directory, sentences = arguments.output, arguments.text or []
    subdirectories = (
        [_name_directory(*pair) for pair in enumerate(sentences, 1)] if len(sentences) > 1 else []
    )
    names = [*(subdirectories or OUTPUT_NAMES), *[SUMMARY_FILENAME] * bool(sentences)]
    _check_outputs(arguments, names)
    video = Video(arguments.video)
    segmenter = Segmenter.from_pretrained(arguments.model, dtype=arguments.dtype)
    with stage_outputs(output_directory, names, overwrite=arguments.overwrite) as staging:
        if sentences:
            frame_count = _segment_sentences(
                arguments, segmenter, video, staging, subdirectories or ["."]
            )
        else:
            keys = ("quality", "support_source", "refine", "track", "voting", "window_stride")
            options = {key: getattr(arguments, key) for key in keys}
            masks = segmenter.segment_video(
                video.path, arguments.support, show_progress=True, **options
            )
            frame_count = write_segmentation(video, zip(masks), [staging])
    paths = ", ".join(str(output_directory / name) for name in names)
    print(f"Wrote {frame_count} masks{' per sentence' * bool(subdirectories)}: {paths}.")


def _name_directory(number: int, sentence: str) -> str:
    words = re.findall(r"[^\W_]+", sentence[:MAX_NAME_CHARACTERS].lower())
    return "_".join([str(number), *words])


def _check_outputs(arguments: Namespace, names: Sequence[str]) -> None:
    inputs = [arguments.video, *([arguments.support / "masks"] if arguments.support else [])]
    for path in inputs:
        for name in names:
            if path.resolve().is_relative_to((arguments.output / name).resolve()):
                raise InputError(
                    f"Writing {arguments.output / name} would replace the input {path}. Choose "
                    "another --output."
                )
    if not arguments.overwrite:
        check_outputs_absent(arguments.output, names)


def _segment_sentences(
    arguments: Namespace, segmenter: Segmenter, video: Video, staging: Path, names: list[str]
) -> int:
    options = {"sampling": arguments.sampling, "sub_video_length": arguments.sub_video_length}
    results = segmenter.segment_sentences(video.path, arguments.text, show_progress=True, **options)
    confidences = []

    def take_masks() -> Iterator[np.ndarray]:
        for result in results:
            confidences.append(result.confidences)
            yield result.masks

    frame_count = write_segmentation(video, take_masks(), [staging / name for name in names])
    sentences = [
        {"text": text, "directory": name, "confidences": values.round(4).tolist()}
        for text, name, values in zip(arguments.text, names, np.transpose(confidences), strict=True)
    ]
    write_json(
        staging / SUMMARY_FILENAME, {"model": arguments.model, **options, "sentences": sentences}
    )
    return frame_count
