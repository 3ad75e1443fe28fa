"""Parsers of single command-line values."""

import argparse
import math
from pathlib import Path

from mmc_jax.errors import InputError
from mmc_jax.storage import is_remote, to_path


def parse_path(text: str) -> Path:
    if not text or "://" in text:
        raise argparse.ArgumentTypeError(f"{text!r} is not a local path")
    return Path(text).expanduser()


def parse_storage_path(text: str) -> Path:
    try:
        return to_path(text) if is_remote(text) else parse_path(text)
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def parse_time(text: str) -> float:
    try:
        parts = [float(part) for part in reversed(text.split(":"))]
    except ValueError:
        parts = []
    if not 1 <= len(parts) <= 3 or not all(0 <= part < math.inf for part in parts):
        raise argparse.ArgumentTypeError(f"{text!r} is not SECONDS, MM:SS or HH:MM:SS")
    return sum(part * 60**power for power, part in enumerate(parts))


def parse_numbers(names: str, text: str) -> list[float]:
    """`names` is the expected form, such as X,Y."""
    try:
        return [float(x) for x, _ in zip(text.split(","), names.split(","), strict=True)]
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not {names}, in pixels") from error
