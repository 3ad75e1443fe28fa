"""Scoring one video's sentences by each benchmark's protocol."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from mmc_jax.evaluation.metrics import ScoreTotals, average
from mmc_jax.inference.label_map import LabelMap
from mmc_jax.inference.sub_videos import FrameLogits
from mmc_jax.layers.resize import Size, resize_on_host
from mmc_jax.media.masks import VOID
from mmc_jax.tasks.expressions import Expression

type Objects = Mapping[int, np.ndarray]  # A frame's boolean masks, by object id.
type Row = dict[str, Any]  # The name, set, J and F of one expression or object, in percent.


def unite_objects(objects: Objects, object_ids: Sequence[int], size: Size) -> np.ndarray:
    return np.any([np.zeros(size, bool), *(objects[i] for i in object_ids if i in objects)], axis=0)


class ExpressionScorer:
    """MeViS's protocol: each expression against the union of its objects, over all frames."""

    def __init__(self, expressions: list[Expression], has_masks: bool) -> None:
        self._expressions = expressions
        self._totals = [ScoreTotals() for _ in expressions] if has_masks else []

    def add_frame(self, frame: FrameLogits, objects: Objects) -> dict[str, np.ndarray]:
        """Returns each expression's boolean mask."""
        masks = [resize_on_host(logits, frame.size) > 0 for logits in frame.logits]
        for expression, mask, totals in zip(self._expressions, masks, self._totals, strict=False):
            totals.add_frame(unite_objects(objects, expression.object_ids, frame.size), mask)
        return {x.name: mask for x, mask in zip(self._expressions, masks, strict=True)}

    def list_rows(self) -> list[Row]:
        return [
            _create_row(x.name, None, y)
            for x, y in zip(self._expressions, self._totals, strict=False)
        ]


class DavisScorer:
    """DAVIS's unsupervised protocol, per set of sentences: predictions are matched to objects."""

    def __init__(self, expressions: list[Expression], object_ids: list[int]) -> None:
        self._object_ids, sets = object_ids, sorted({x.text_set or 0 for x in expressions})
        self._members = {s: [i for i, x in enumerate(expressions) if x.text_set == s] for s in sets}
        # An object without a prediction is matched to an empty one.
        self._totals = {
            text_set: [
                [ScoreTotals() for _ in object_ids]
                for _ in range(max(len(members), len(object_ids)))
            ]
            for text_set, members in self._members.items()
        }

    def add_frame(self, frame: FrameLogits, objects: Objects) -> dict[str, np.ndarray]:
        """Returns each set's map of ids, in which the most probable object has a pixel."""
        truths, outputs = [unite_objects(objects, [i], frame.size) for i in self._object_ids], {}
        for text_set, members in self._members.items():
            labels = LabelMap(frame.size)
            for label, index in enumerate(members, 1):
                labels.add_object(label, resize_on_host(frame.logits[index], frame.size))
            for label, row in enumerate(self._totals[text_set], 1):
                for truth, totals in zip(truths, row, strict=True):
                    totals.add_frame(truth, labels.ids == label, objects.get(VOID))
            outputs[f"set_{text_set}"] = labels.ids
        return outputs

    def list_rows(self) -> list[Row]:
        rows: list[Row] = []
        for text_set, table in self._totals.items():
            pairs = linear_sum_assignment(
                [[x.j_sum + x.f_sum for x in row] for row in table], maximize=True
            )
            rows += (
                _create_row(str(self._object_ids[j]), text_set, table[i][j])
                for i, j in zip(*pairs, strict=True)
            )
        return rows


def summarize_rows(rows: list[Row]) -> dict[str, Any]:
    """Averages over the rows of each set, and then over the sets."""

    def average_rows(members: list[Row]) -> Row:
        j, f = (average(row[name] for row in members) or 0.0 for name in "jf")
        return {"j_and_f": (j + f) / 2, "j": j, "f": f}

    names = sorted({row["set"] for row in rows})
    sets = [average_rows([row for row in rows if row["set"] == name]) for name in names]
    return {"metrics": average_rows(sets), "sets": [] if names == [None] else sets}


def _create_row(name: str, text_set: int | None, totals: ScoreTotals) -> Row:
    scores = totals.compute_scores()
    return {"name": name, "set": text_set, "j": scores["mean_j"], "f": scores["boundary_f"]}
