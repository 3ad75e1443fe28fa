"""Guarding a workdir against resuming with other settings."""

import json
from pathlib import Path
from typing import Any

from mmc_jax.errors import InputError, check_format_version
from mmc_jax.files import read_json, report_malformed_file, write_json
from mmc_jax.training.checkpoints import list_steps

FORMAT_VERSION = 1
SETTINGS_FILENAME = "train_settings.json"
MODEL_DIRECTORY = "model"


def record_settings(workdir: Path, settings: dict[str, Any]) -> None:
    """Stores the settings that determine a run, or checks them against its stored ones."""
    path = workdir / SETTINGS_FILENAME
    settings = json.loads(json.dumps(settings))  # Tuples become lists, as in the stored copy.
    has_model = (workdir / MODEL_DIRECTORY).exists()
    if has_model and not path.exists():
        raise InputError(
            f"{workdir / MODEL_DIRECTORY} exists, but no training run in {workdir} wrote it. Use "
            "another --workdir, with train.init_from to start from that model."
        )
    if not (path.exists() and (list_steps(workdir) or has_model)):
        write_json(path, {"format_version": FORMAT_VERSION, "settings": settings})
        return

    content = read_json(path)
    with report_malformed_file(path, "the settings written by `train`"):
        check_format_version(path, content["format_version"], FORMAT_VERSION)
        differences = [
            f"{key}: {stored!r} in the run, {settings.get(key)!r} now"
            for key, stored in content["settings"].items()
            if stored != settings.get(key)
        ]
    if differences:
        raise InputError(
            "\n  ".join([f"{workdir} holds a run with other settings:", *differences])
            + "\nRestore these settings to resume it, or use another --workdir."
        )
