"""Loading a config file and applying command-line overrides."""

import ast
import difflib
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from mmc_jax import configs
from mmc_jax.errors import InputError, check_choice, check_minimum
from mmc_jax.layers.computation import DTYPES

BUILT_IN_DIRECTORY = Path(configs.__file__).parent
OPTIONAL_KEYS = ("data.fold", "train.steps")


def load_config(argument: str, overrides: Mapping[str, str]) -> ConfigDict:
    """Loads `FILE[:VARIANT]`. FILE may be a built-in config's name."""
    name, separator, variant = argument.rpartition(":")
    if not separator or any(character in variant for character in "/\\."):
        name, variant = argument, ""
    path = _find_config_file(name)
    try:
        config = runpy.run_path(str(path))["get_config"](*([variant] if variant else []))
    except Exception as error:  # The file is the user's code.
        raise InputError(
            f"Cannot load the config {path}: {error!r}. It must define get_config(variant)."
        ) from error
    config.lock()

    settings = flatten_config(config)
    for key, text in overrides.items():
        if key not in settings:
            suggestions = difflib.get_close_matches(key, settings, n=2) or settings
            raise InputError(
                f"--config.{key} is not a setting of {path.name}. Did you mean one of these: "
                f"{', '.join(suggestions)}?"
            )
        section, _, field = key.rpartition(".")
        parent = config[section] if section else config
        parent[field] = _parse_value(key, text, parent.get_type(field))
    check_choice("task", config.task, ("fewshot", "referring"))
    check_choice("dtype", config.dtype, DTYPES)
    check_minimum("seed", config.seed, 0)
    return config


def flatten_config(config: ConfigDict, prefix: str = "") -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, ConfigDict):
            settings |= flatten_config(value, f"{prefix}{key}.")
        else:
            settings[prefix + key] = value
    return settings


def _find_config_file(name: str) -> Path:
    path = Path(name).expanduser()
    if path.is_file():
        return path
    built_in_names = sorted({p.stem for p in BUILT_IN_DIRECTORY.glob("[!_]*.py")} - {"base"})
    if path.stem in built_in_names and path.parent in (Path(), Path("configs")):
        return BUILT_IN_DIRECTORY / f"{path.stem}.py"
    raise InputError(
        f"The config file {name} does not exist. Pass a path, or one of: "
        f"{', '.join(built_in_names)}."
    )


def _parse_value(key: str, text: str, expected_type: type) -> Any:
    if key in OPTIONAL_KEYS and text == "None":
        return None
    if expected_type is str:
        return text
    try:
        value = ast.literal_eval(text.capitalize() if expected_type is bool else text)
    except (SyntaxError, ValueError):
        value = None
    if expected_type is tuple and type(value) is int:
        value = (value,)
    if (type(value), expected_type) in ((int, float), (list, tuple)):
        value = expected_type(value)
    if type(value) is not expected_type:
        example = " such as 241,425" if expected_type is tuple else ""
        raise InputError(
            f"--config.{key} is {text!r}. Use a value of type {expected_type.__name__}{example}."
        )
    return value
