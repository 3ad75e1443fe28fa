"""The entry point of `mmc` and `main.py`."""

import importlib
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from mmc_jax.cli.arguments import parse_arguments
from mmc_jax.errors import InputError


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status."""
    arguments = parse_arguments(sys.argv[1:] if argv is None else argv)
    _configure_libraries()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return importlib.import_module(f"mmc_jax.cli.{arguments.module}").run(arguments) or 0
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
    except OSError as error:
        print(f"error: {error}. Check the path, its permissions and the disk.", file=sys.stderr)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    return 1


def _configure_libraries() -> None:
    """Sets defaults that JAX and TensorFlow read on import."""
    cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_directory / "mmc_jax" / "xla"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")  # Errors only.


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"warning: {message}", file=sys.stderr)
