"""`eval` for a text model, which also runs during `train`."""

import dataclasses
import hashlib
import json
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from mmc_jax.cli import experiment
from mmc_jax.cli.referring.settings import get_preprocessing, get_sub_videos, load_matching_model
from mmc_jax.data_pipelines.record_index import RecordIndex
from mmc_jax.data_pipelines.records import read_frame, read_objects
from mmc_jax.errors import InputError
from mmc_jax.evaluation import results
from mmc_jax.evaluation.referring import MASK_DIRECTORY, ReferringEvaluator
from mmc_jax.evaluation.referring_report import format_referring_results
from mmc_jax.evaluation.referring_scores import summarize_rows
from mmc_jax.evaluation.results import SUBMISSION_FILENAME
from mmc_jax.evaluation.submission import write_submission
from mmc_jax.files import compute_sha256, write_json
from mmc_jax.inference.sentence_segmenter import SentenceSegmenter
from mmc_jax.processes import is_main_process, run_on_main_process
from mmc_jax.storage import remove_tree, to_path
from mmc_jax.tasks.expressions import select_split
from mmc_jax.training.locking import lock_workdir
from mmc_jax.weights.model_config import REFERRING_TASK
from mmc_jax.weights.referring_model import FILENAMES, StoredReferringModel


class SplitEvaluation:
    def __init__(self, config: ConfigDict, index: RecordIndex) -> None:
        self.split = select_split(index.metadata, config.eval.split, "eval.split")
        self._config, self._index = config, index
        self._sub_videos = get_sub_videos(config)
        self._preprocessing = get_preprocessing(config)

    def describe(self, model: StoredReferringModel) -> results.Result:
        """Returns everything that the scores depend on, apart from the weights."""
        catalog = self._index.catalog
        counts = {
            "video_count": len(self.split.videos),
            "expression_count": self.split.expression_count,
        }
        return {
            "format_version": results.FORMAT_VERSION,
            "task": REFERRING_TASK,
            "dataset": {"release": catalog.release, "fingerprint": catalog.fingerprint} | counts,
            "evaluation": self._config.eval.to_dict() | {"dtype": self._config.dtype},
            "model": dataclasses.asdict(model.config),
        }

    def score_model(
        self, model: StoredReferringModel, directory: Path | None = None, saves_masks: bool = False
    ) -> dict[str, Any]:
        rows = ReferringEvaluator(
            partial(SentenceSegmenter, model, self._config.dtype, self._preprocessing),
            self._index.catalog,
            self.split,
            lambda frame: read_frame(self._index, frame, 0)[0],
            partial(read_objects, self._index),
            self._sub_videos,
            directory,
            saves_masks,
        ).score_split()
        return (summarize_rows(rows) if rows else {"metrics": {}, "sets": []}) | {"rows": rows}


def run_evaluation(arguments: Namespace, config: ConfigDict) -> None:
    if arguments.episodes:
        raise InputError("--episodes is for few-shot models. A text model runs a whole eval.split.")
    workdir = arguments.workdir
    model = load_matching_model(config, arguments.model or workdir / "model")
    index = experiment.open_configured_dataset(config, workdir)
    evaluation = SplitEvaluation(config, index)
    result, split = evaluation.describe(model), evaluation.split
    saves_masks = arguments.save_predictions or not split.has_masks

    # Only a run with the same weights, data and settings continues from this directory.
    hashes = [compute_sha256(to_path(model.source) / name) for name in FILENAMES]
    key = hashlib.sha256(
        json.dumps([result, hashes, saves_masks], sort_keys=True).encode()
    ).hexdigest()
    directory = workdir / f"unfinished_evaluation_{key[:12]}"

    def publish() -> None:
        if not split.has_masks:
            benchmark, path = index.metadata["benchmark"], directory / SUBMISSION_FILENAME
            count = write_submission(
                path, directory / MASK_DIRECTORY, index.catalog, split, benchmark
            )
        if archive := results.archive_results(workdir):
            print(f"Moved the previous evaluation to {archive}.")
        if not split.has_masks:
            path.rename(workdir / SUBMISSION_FILENAME)
            print(f"Wrote {workdir / SUBMISSION_FILENAME}, with {count} checked masks.")
        if arguments.save_predictions:
            (directory / MASK_DIRECTORY).rename(workdir / results.PREDICTION_DIRECTORY)
        write_json(workdir / results.METRICS_FILENAME, result)

    with lock_workdir(directory):
        result |= evaluation.score_model(model, directory, saves_masks)
        run_on_main_process(publish)
    if is_main_process():
        remove_tree(directory)
        print(format_referring_results({str(workdir): result}))
        print(f"\nWrote {workdir / results.METRICS_FILENAME}.")
