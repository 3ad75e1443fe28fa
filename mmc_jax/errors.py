"""The error types, and validators of user input."""

from collections.abc import Collection, Iterable


class InputError(ValueError):
    """Invalid input. The message names the file or setting, the cause and the remedy."""


class IncompleteResult(InputError):
    """The frames before this error have valid results, and the later ones have none."""


class Preempted(Exception):
    """Training has saved a checkpoint and stopped, because a process received SIGTERM."""


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise InputError(f"{name} is {value!r}. Use one of: {', '.join(map(str, choices))}.")


def check_minimum(name: str, value: float, minimum: float) -> None:
    if not value >= minimum:
        raise InputError(f"{name} is {value}. Use a value of at least {minimum}.")


def check_format_version(source: object, version: object, supported_version: int) -> None:
    if version != supported_version:
        raise InputError(
            f"{source} has format version {version}, but this release reads version "
            f"{supported_version}. Upgrade mmc_jax."
        )


def format_names(names: Iterable[object], limit: int = 10) -> str:
    """Joins the first `limit` names and counts the remainder."""
    texts = [str(name) for name in names]
    remainder = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + remainder
