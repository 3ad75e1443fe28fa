"""The entry point of `mmc` and `main.py`."""

import atexit
import gc
import importlib
import io
import os
import signal
import sys
import traceback
import warnings
from argparse import Namespace
from collections.abc import Sequence

from mmc_jax.allocator import retain_freed_memory
from mmc_jax.cli.arguments import parse_arguments
from mmc_jax.errors import InputError, Preempted
from mmc_jax.storage import get_compilation_cache_directory

PREEMPTED_STATUS = 128 + signal.SIGTERM  # As if the signal had ended the process.


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status."""
    arguments = parse_arguments(sys.argv[1:] if argv is None else argv)
    _configure_libraries()
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack a name's characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    if not getattr(arguments, "distributed", False):
        return _run_command(arguments)
    status = 1
    try:
        status = _run_command(arguments)
    except Exception:
        traceback.print_exc()
    if status not in (0, PREEMPTED_STATUS):
        # A normal exit would wait for the other processes, which may be waiting for this one.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    return status


def _run_command(arguments: Namespace) -> int:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            if getattr(arguments, "distributed", False):
                from mmc_jax.processes import start_runtime

                cluster = arguments.coordinator, arguments.process_count, arguments.process_index
                start_runtime(*cluster, handles_preemption=arguments.module == "train")
            return importlib.import_module(f"mmc_jax.cli.{arguments.module}").run(arguments) or 0
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
    except _list_storage_errors() as error:
        print(f"error: {error}. Check the path, its permissions and the disk.", file=sys.stderr)
    except Preempted as notice:
        print(notice, file=sys.stderr)
        return PREEMPTED_STATUS
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    return 1


def _list_storage_errors() -> tuple[type[Exception], ...]:
    """TensorFlow, which reads buckets and writes summaries, has error types of its own."""
    if (tf := sys.modules.get("tensorflow")) is None:
        return (OSError,)
    names = (
        "NotFound PermissionDenied Unauthenticated Unavailable ResourceExhausted FailedPrecondition"
    )
    return OSError, *(getattr(tf.errors, f"{name}Error") for name in names.split())


def _configure_libraries() -> None:
    """Configures memory management, and sets defaults that JAX and TensorFlow read on import."""
    gc.set_threshold(100_000)  # Importing and tracing create millions of long-lived objects.
    atexit.register(gc.freeze)  # Collecting them at exit takes half a second.
    retain_freed_memory(include_large_buffers=True)
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(get_compilation_cache_directory()))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")  # Errors only.


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"warning: {message}", file=sys.stderr)
