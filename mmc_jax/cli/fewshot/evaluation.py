"""`eval` for a few-shot model."""

import dataclasses
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from mmc_jax.cli import experiment
from mmc_jax.cli.fewshot.settings import check_model_settings, create_segment_function
from mmc_jax.evaluation import results
from mmc_jax.evaluation.episode_files import write_episodes
from mmc_jax.evaluation.report import format_result
from mmc_jax.evaluation.video_episodes import parse_video_episodes, score_video_episodes
from mmc_jax.files import read_json, stage_outputs, write_json
from mmc_jax.processes import enter_on_main_process, is_main_process
from mmc_jax.weights.model_directory import StoredModel, load_model


def run_evaluation(arguments: Namespace, config: ConfigDict) -> None:
    workdir = arguments.workdir
    model = load_model(arguments.model or workdir / "model")
    check_model_settings(config, model, fine_tuning=False)
    entries = arguments.episodes and read_json(arguments.episodes)

    outputs = stage_outputs(workdir, results.OUTPUT_NAMES, overwrite=True)
    with enter_on_main_process(outputs) as staging_directory:
        directory = workdir / staging_directory.name  # Hosts may mount the workdir differently.
        predictions = (
            directory / results.PREDICTION_DIRECTORY if arguments.save_predictions else None
        )
        if isinstance(entries, list):
            result = _score_video_episodes(config, model, entries, arguments.episodes, predictions)
            save_episodes = partial(write_json, content=entries)
        else:
            # This imports TensorFlow, which a list of video episodes does not need.
            from mmc_jax.cli.fewshot.dataset_evaluation import DatasetEvaluation

            index = experiment.open_configured_dataset(config, workdir)
            evaluation = DatasetEvaluation(config, index, arguments.episodes)
            result = evaluation.score_model(model, predictions)
            save_episodes = partial(
                write_episodes, episodes=evaluation.episodes, catalog=evaluation.catalog
            )
        if is_main_process():
            save_episodes(directory / results.EPISODES_FILENAME)
            write_json(directory / results.METRICS_FILENAME, result)
            if archive := results.archive_results(workdir):
                print(f"Moved the previous evaluation to {archive}.")
    if is_main_process():
        path = workdir / results.METRICS_FILENAME
        print(format_result(str(workdir), read_json(path)), f"Wrote {path}.", sep="\n\n")


def _score_video_episodes(
    config: ConfigDict, model: StoredModel, entries: list[Any], path: Path, predictions: Path | None
) -> results.Result:
    root = Path(config.data.data_dir).expanduser()
    if not (config.data.data_dir and (root / "JPEGImages").is_dir()):
        root = path.parent
    episodes = parse_video_episodes(entries, path, root)
    create_function = partial(create_segment_function, config, model)
    settings = {"episodes": path.name, "quality": config.eval.quality, "dtype": config.dtype}
    return {
        "format_version": results.FORMAT_VERSION,
        "task": results.VIDEO_EPISODES_TASK,
        "evaluation": settings,
        "model": dataclasses.asdict(model.config),
    } | score_video_episodes(create_function, episodes, predictions)
