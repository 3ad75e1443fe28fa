"""Writing each object's measurements and run lengths, in memory that does not follow the video."""

import csv
import json
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import numpy as np
from scipy import ndimage

from mmc_jax.inference.results import FrameResult
from mmc_jax.media.run_length import encode_run_lengths
from mmc_jax.media.video import Frame

TRACKS_FILENAME = "tracks.csv"
RESULTS_FILENAME = "results.json"
COLUMNS = (
    "frame frame_index time object_id label area centroid_x centroid_y left top width height "
    "confidence"
)


class TrackWriter:
    """Writes tracks.csv as frames arrive, and YouTube-VIS's results layout at the end."""

    def __init__(self, directory: Path, labels: Mapping[int, str]) -> None:
        self._directory, self._labels, self._stack = directory, labels, ExitStack()
        path = directory / TRACKS_FILENAME
        self._table = csv.writer(
            self._stack.enter_context(path.open("w", encoding="utf-8", newline=""))
        )
        self._table.writerow(COLUMNS.split())
        # An empty name makes a temporary file.
        self._masks = sqlite3.connect("", check_same_thread=False)
        self._stack.callback(self._masks.close)
        self._masks.execute("CREATE TABLE masks (id, frame, score, json, PRIMARY KEY (id, frame))")
        self._frame_count = 0
        self.class_ids: dict[int, int] = {}  # Of the objects that have appeared.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: type | None, *_: object) -> None:
        with self._stack:
            if exception_type is None:
                with (self._directory / RESULTS_FILENAME).open("w", encoding="utf-8") as file:
                    file.writelines(self._format_results())

    def write(self, frame: Frame, result: FrameResult) -> None:
        for object_id, spans in enumerate(ndimage.find_objects(result.ids), 1):
            if spans is None:
                continue
            (rows, columns), entry = spans, result.objects[object_id]
            mask = np.zeros(result.ids.shape, bool, order="F")
            mask[spans] = inside = result.ids[spans] == object_id
            counts = inside.sum(axis=0), inside.sum(axis=1)
            centroid = [
                round(span.start + np.average(np.arange(len(x)), weights=x) + 0.5, 2)
                for span, x in zip((columns, rows), counts, strict=True)
            ]
            self._table.writerow(
                [
                    *(_quote_formula(frame.name), frame.source_index, round(float(frame.time), 4)),
                    *(object_id, _quote_formula(self._labels.get(entry.class_id, ""))),
                    *(counts[0].sum(), *centroid, columns.start, rows.start, *inside.shape[::-1]),
                    round(entry.confidence, 4),
                ]
            )
            text = json.dumps(encode_run_lengths(mask))
            row = object_id, self._frame_count, entry.confidence, text
            self._masks.execute("INSERT INTO masks VALUES (?, ?, ?, ?)", row)
            self.class_ids[object_id] = entry.class_id
        self._frame_count += 1

    def _format_results(self) -> Iterator[str]:
        yield "["
        scores = self._masks.execute("SELECT id, AVG(score) FROM masks GROUP BY id").fetchall()
        for position, (object_id, score) in enumerate(scores):
            header = {"video_id": 1, "id": object_id, "category_id": self.class_ids[object_id]}
            yield "," * bool(position) + json.dumps(header | {"score": round(score, 4)})[:-1]
            yield ', "segmentations": ['
            for index in range(self._frame_count):
                query = "SELECT json FROM masks WHERE id = ? AND frame = ?"
                [text] = self._masks.execute(query, (object_id, index)).fetchone() or ["null"]
                yield "," * bool(index) + text
            yield "]}\n"
        yield "]\n"


def _quote_formula(text: str) -> str:
    """A spreadsheet would evaluate a cell that starts with one of these characters."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
