"""The `eval` command."""

import dataclasses
from argparse import Namespace
from functools import partial
from pathlib import Path

from ml_collections import ConfigDict

from mmc_jax.cli import experiment
from mmc_jax.cli.config_files import load_config
from mmc_jax.errors import check_choice, check_minimum
from mmc_jax.evaluation import results
from mmc_jax.evaluation.episode_files import read_episodes, write_episodes
from mmc_jax.evaluation.fewshot import PROTOCOLS, FewShotEvaluator, summarize_totals
from mmc_jax.evaluation.report import format_result
from mmc_jax.evaluation.segment_protocol import SegmentEvaluator, SegmentVideo
from mmc_jax.evaluation.video_episodes import parse_video_episodes, score_video_episodes
from mmc_jax.files import read_json, stage_outputs, write_json
from mmc_jax.inference.segmenter import Segmenter
from mmc_jax.tasks.catalog import Catalog
from mmc_jax.tasks.episodes import (
    EvaluationEpisode,
    sample_balanced_episodes,
    sample_evaluation_episodes,
)
from mmc_jax.tasks.fewshot_predictor import FewShotPredictor
from mmc_jax.weights.model_directory import StoredModel, load_model


def run(arguments: Namespace) -> None:
    config, workdir = load_config(arguments.config, arguments.overrides), arguments.workdir
    for key, minimum in (("shots", 1), ("runs", 1), ("seed", 0), ("episode_count", 0)):
        check_minimum(f"eval.{key}", config.eval[key], minimum)
    check_choice("eval.protocol", config.eval.protocol, (*PROTOCOLS, "segment"))
    model = load_model(arguments.model or workdir / "model")
    experiment.check_model_settings(config, model, fine_tuning=False)
    is_episode_list = arguments.episodes and isinstance(read_json(arguments.episodes), list)
    evaluate = _evaluate_video_episodes if is_episode_list else _evaluate_dataset

    with stage_outputs(workdir, results.OUTPUT_NAMES, overwrite=True) as directory:
        predictions = (
            directory / results.PREDICTION_DIRECTORY if arguments.save_predictions else None
        )
        result = evaluate(arguments, config, model, directory, predictions)
        write_json(directory / results.METRICS_FILENAME, result)
        if archive := results.archive_results(workdir):
            print(f"Moved the previous evaluation to {archive}.")
    path = workdir / results.METRICS_FILENAME
    print(format_result(str(workdir), read_json(path)), f"Wrote {path}.", sep="\n\n")


def _create_segment_function(config: ConfigDict, model: StoredModel) -> SegmentVideo:
    stages = model.config.stages
    voting = None if stages.refine or stages.track else config.eval.voting
    return partial(Segmenter(model).segment_video, quality=config.eval.quality, voting=voting)


def _evaluate_video_episodes(
    arguments: Namespace,
    config: ConfigDict,
    model: StoredModel,
    directory: Path,
    predictions: Path | None,
) -> results.Result:
    path, root = arguments.episodes, Path(config.data.data_dir).expanduser()
    if not (config.data.data_dir and (root / "JPEGImages").is_dir()):
        root = path.parent
    entries = read_json(path)
    episodes = parse_video_episodes(entries, path, root)
    write_json(directory / results.EPISODES_FILENAME, entries)
    return {
        "format_version": results.FORMAT_VERSION,
        "task": results.VIDEO_EPISODES_TASK,
        "evaluation": {"episodes": path.name, "quality": config.eval.quality},
        "model": dataclasses.asdict(model.config),
    } | score_video_episodes(_create_segment_function(config, model), episodes, predictions)


def _evaluate_dataset(
    arguments: Namespace,
    config: ConfigDict,
    model: StoredModel,
    directory: Path,
    predictions: Path | None,
) -> results.Result:
    # These import TensorFlow, which a list of video episodes does not need.
    from mmc_jax.data_pipelines.datasets import open_dataset
    from mmc_jax.data_pipelines.records import read_frame

    settings = config.eval
    index = open_dataset(config.data.name, experiment.get_data_directory(config, arguments.workdir))
    catalog = index.catalog.split_images(config.data.holdout_modulus, settings.split)
    catalog = catalog.drop_small_masks(settings.min_mask_share)
    classes = catalog.split_classes(config.data.fold, settings.split)
    if arguments.episodes:
        episodes = read_episodes(arguments.episodes, catalog, classes.class_ids, settings.shots)
        episode_source = f"replayed from {arguments.episodes.name}"
    else:
        episodes = _sample_episodes(settings, catalog, classes.class_ids)
        episode_source = f"drawn with seed {settings.seed}"

    read = partial(read_frame, index)
    evaluator: SegmentEvaluator | FewShotEvaluator
    if settings.protocol == "segment":
        segment = _create_segment_function(config, model)
        evaluator = SegmentEvaluator(segment, catalog, read, predictions)
    else:
        predictor = FewShotPredictor(model.build_model(), model.config.preprocessing)
        evaluator = FewShotEvaluator(
            predictor, catalog, read, settings.protocol, settings.voting, predictions
        )
    summary = summarize_totals(evaluator.score_episodes(episodes), catalog.class_names)
    keys = ("split", "protocol", "shots", "voting", "quality", "min_mask_share", "episode_count")
    recorded = {key: settings[key] for key in keys}
    recorded |= {key: config.data[key] for key in ("fold", "holdout_modulus")}
    write_episodes(directory / results.EPISODES_FILENAME, episodes, catalog)
    recorded["episodes"] = episode_source
    return results.create_result(summary, recorded, model.config, catalog, classes, episodes)


def _sample_episodes(
    settings: ConfigDict, catalog: Catalog, class_ids: list[int]
) -> list[EvaluationEpisode]:
    arguments = catalog, class_ids, settings.shots, settings.runs, settings.seed
    if settings.episode_count:
        return sample_balanced_episodes(*arguments, settings.episode_count)
    return sample_evaluation_episodes(*arguments)
