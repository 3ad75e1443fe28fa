"""Reference cases: `NAME.json` and `NAME.npz`. docs/pytorch.md describes the format."""

import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mmc_jax.errors import InputError
from mmc_jax.files import read_json, report_malformed_file

CASE_DESCRIPTION = "a reference case as described in docs/pytorch.md"

type Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Case:
    path: Path
    kind: str
    settings: dict[str, Any]
    weight_specifications: list[dict[str, Any]]
    inputs: Arrays
    expected: Arrays
    atol: float
    rtol: float

    def generate_weights(self) -> Arrays:
        return _generate_arrays(self.weight_specifications)


def read_case(path: Path) -> Case:
    content = read_json(path)
    archive_path = path.with_suffix(".npz")
    try:
        with np.load(archive_path) as archive:
            stored = dict(archive)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"Cannot read {archive_path}: {error}. Save it with numpy.savez beside {path.name}."
        ) from error

    def select(prefix: str) -> Arrays:
        return {key.removeprefix(prefix): x for key, x in stored.items() if key.startswith(prefix)}

    if unknown := [key for key in stored if not key.startswith(("input/", "output/"))]:
        raise InputError(
            f"{archive_path} holds {unknown[0]}, which would not be checked. Start every name "
            "with input/ or output/."
        )
    with report_malformed_file(path, CASE_DESCRIPTION):
        return Case(
            path,
            content["kind"],
            content.get("settings", {}),
            content.get("weights", []),
            _generate_arrays(content.get("inputs", [])) | select("input/"),
            select("output/"),
            float(content["tolerance"]["atol"]),
            float(content["tolerance"]["rtol"]),
        )


def _generate_arrays(specifications: list[dict[str, Any]]) -> Arrays:
    return {
        entry["name"]: np.random.RandomState(entry["seed"])
        .uniform(entry["low"], entry["high"], entry["shape"])
        .astype(np.float32)
        for entry in specifications
    }
