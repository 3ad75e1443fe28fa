"""Markdown tables that are also readable in a terminal."""

import re
from collections.abc import Sequence


def escape_text(text: object) -> str:
    """Keeps a name from a user's file on one line, and out of Markdown and HTML syntax."""
    printable = "".join(c if c.isprintable() else " " for c in str(text))
    return re.sub(r"([\\|<>\[\]*`])", r"\\\1", printable)


def format_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    cells = [[escape_text(value) for value in row] for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(
        "| " + " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) + " |"
        for row in cells
    )


def format_score(value: float | None, deviation: float | None = None) -> str:
    if value is None:
        return "-"
    return f"{value:.1f}" if deviation is None else f"{value:.1f} ± {deviation:.1f}"
