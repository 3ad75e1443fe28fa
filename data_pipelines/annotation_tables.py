"""The arrays of a large JSON object, held on disk, so that memory does not grow with the file."""

import json
import sqlite3
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mmc_jax.data_pipelines.json_stream import JsonStream
from mmc_jax.errors import InputError


class AnnotationTables:
    """`id_fields` names the top-level arrays to keep, and the field by which each is indexed.

    Without it, every array is kept, and all elements have the id 0.
    """

    def __init__(self, path: Path, id_fields: Mapping[str, str] | None = None) -> None:
        self._database = sqlite3.connect("")  # A temporary file that ends with the connection.
        self._database.execute("CREATE TABLE elements (key, id, text)")
        self._keys: set[str] = set()
        with path.open("rb") as file:
            try:
                for key, element, text in JsonStream(file).read_array_elements(self._keys):
                    if id_fields is None or key in id_fields:
                        row = key, _check_id(element[id_fields[key]]) if id_fields else 0, text
                        self._database.execute("INSERT INTO elements VALUES (?, ?, ?)", row)
            except (json.JSONDecodeError, UnicodeError) as error:
                raise InputError(
                    f"{path} is not valid JSON: {getattr(error, 'msg', error)}. Restore it or "
                    "download it again."
                ) from error
        self._database.execute("CREATE INDEX by_id ON elements (key, id)")

    def __del__(self) -> None:
        self._database.close()

    def read_all(self, key: str) -> Iterator[Any]:
        """Yields an array's elements in the order of their ids."""
        if key not in self._keys:
            raise KeyError(key)
        return self._select("key = ? ORDER BY id, rowid", key)

    def read_matching(self, key: str, element_id: int | str) -> Iterator[Any]:
        return self._select("key = ? AND id = ? ORDER BY rowid", key, _check_id(element_id))

    def read_unmatched(self, key: str, parent_key: str) -> Iterator[Any]:
        """Yields the elements of `key` whose id no element of `parent_key` has."""
        condition = "key = ? AND id NOT IN (SELECT id FROM elements WHERE key = ?)"
        return self._select(condition, key, parent_key)

    def has_elements(self, key: str) -> bool:
        return next(self._select("key = ?", key), None) is not None

    def has_repeated_id(self, key: str) -> bool:
        query = "SELECT COUNT(id) > COUNT(DISTINCT id) FROM elements WHERE key = ?"
        return bool(self._database.execute(query, (key,)).fetchone()[0])

    def _select(self, condition: str, *values: object) -> Iterator[Any]:
        rows = self._database.execute(f"SELECT text FROM elements WHERE {condition}", values)
        return (json.loads(text, object_hook=_compact_masks) for (text,) in rows)


def _check_id(value: object) -> object:
    if isinstance(value, int) and value.bit_length() > 63:  # Beyond SQLite's integers.
        return str(value)
    if not isinstance(value, int | float | str):
        raise TypeError(f"the id {value!r} is neither a number nor a string")
    return value


def _compact_masks(entry: dict[str, Any]) -> dict[str, Any]:
    """As Python numbers, masks take ten times the memory."""
    if isinstance(entry.get("counts"), list):
        counts = np.array(entry["counts"])
        compact = counts.astype(np.int32)
        entry["counts"] = compact if np.array_equal(compact, counts) else counts
    if isinstance(entry.get("segmentation"), list):
        entry["segmentation"] = [np.array(polygon) for polygon in entry["segmentation"]]
    return entry
