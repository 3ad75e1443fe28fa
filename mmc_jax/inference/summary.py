"""`summary.json`: a run's settings, and the objects in each of its directories."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmc_jax.files import read_json, report_malformed_file, write_json
from mmc_jax.inference.outputs import Written

SUMMARY_FILENAME = "summary.json"
MAX_NAME_CHARACTERS = 40


def name_directories(sentences: Sequence[str]) -> list[str]:
    """Returns a subdirectory for each sentence, if there are several."""
    words = (re.findall(r"[^\W_]+", x[:MAX_NAME_CHARACTERS].lower()) for x in sentences)
    names = ["_".join([str(number), *x]) for number, x in enumerate(words, 1)]
    return names if len(names) > 1 else []


def read_directory_names(output_directory: Path) -> set[str]:
    """Returns the subdirectories of an earlier run."""
    if not (path := output_directory / SUMMARY_FILENAME).exists():
        return set()
    with report_malformed_file(path, "the summary of an earlier run. Move it away"):
        names = {entry["directory"] for entry in read_json(path)["objects"]}
        return {name for name in names if re.fullmatch(r"\d\w*", name)}


def write_summary(
    output_directory: Path,
    inputs: dict[str, Any],
    labels: Mapping[str, Mapping[int, str]],
    written: Written,
) -> None:
    """`labels` has the names by class id of each directory in `written`."""
    objects = [
        {"directory": directory, "id": object_id, "class_id": class_id, "label": names[class_id]}
        for (directory, names), class_ids in zip(labels.items(), written.class_ids, strict=True)
        for object_id, class_id in sorted(({i: i for i in names} | class_ids).items())
    ]
    error = written.error and str(written.error)
    results = {"frame_count": written.frame_count, "objects": objects, "error": error}
    write_json(output_directory / SUMMARY_FILENAME, inputs | results)
