"""The `score` command."""

from argparse import Namespace

from mmc_jax.evaluation.mask_directories import score_directories
from mmc_jax.evaluation.metrics import compute_overall_scores
from mmc_jax.evaluation.report import METRIC_LABELS
from mmc_jax.evaluation.tables import format_score, format_table


def run(arguments: Namespace) -> None:
    totals = score_directories(arguments.predictions, arguments.ground_truth)
    rows = [(*key, object_totals.compute_scores()) for key, object_totals in totals.items()]
    overall = ("all", "mean", compute_overall_scores(list(totals.values())))
    cells = [
        [video, object_id, *(format_score(scores.get(name)) for name in METRIC_LABELS)]
        for video, object_id, scores in (*rows, overall)
    ]
    print(format_table(["Video", "Object", *METRIC_LABELS.values()], cells))
    print("\nPercentages at the masks' own size, over every ground-truth frame.")
