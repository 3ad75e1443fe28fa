"""The `eval` command."""

from argparse import Namespace
from functools import partial

from mmc_jax.cli import experiment
from mmc_jax.cli.config_files import load_config
from mmc_jax.data_pipelines.datasets import open_dataset
from mmc_jax.data_pipelines.records import read_frame
from mmc_jax.errors import check_minimum
from mmc_jax.evaluation import results
from mmc_jax.evaluation.episode_files import read_episodes, write_episodes
from mmc_jax.evaluation.fewshot import FewShotEvaluator, summarize_totals
from mmc_jax.evaluation.report import describe_conditions, format_class_table
from mmc_jax.files import read_json, stage_outputs, write_json
from mmc_jax.tasks.episodes import sample_evaluation_episodes
from mmc_jax.tasks.fewshot_predictor import FewShotPredictor
from mmc_jax.weights.model_directory import load_model


def run(arguments: Namespace) -> None:
    config, workdir = load_config(arguments.config, arguments.overrides), arguments.workdir
    settings = config.eval
    for key, minimum in (("shots", 1), ("runs", 1), ("seed", 0)):
        check_minimum(f"eval.{key}", settings[key], minimum)
    model = load_model(arguments.model or workdir / "model")
    experiment.check_model_settings(config, model, fine_tuning=False)
    index = open_dataset(config.data.name, experiment.get_data_directory(config, workdir))
    catalog = index.catalog
    classes = catalog.split_classes(config.data.fold, settings.split)
    if arguments.episodes:
        episodes = read_episodes(arguments.episodes, catalog, classes.class_ids, settings.shots)
        episode_source = f"replayed from {arguments.episodes.name}"
    else:
        episodes = sample_evaluation_episodes(
            catalog, classes.class_ids, settings.shots, settings.runs, settings.seed
        )
        episode_source = f"drawn with seed {settings.seed}"

    with stage_outputs(workdir, results.OUTPUT_NAMES, overwrite=True) as directory:
        evaluator = FewShotEvaluator(
            FewShotPredictor(model.build_model(), model.config.preprocessing),
            catalog,
            partial(read_frame, index),
            settings.protocol,
            settings.voting,
            directory / results.PREDICTION_DIRECTORY if arguments.save_predictions else None,
        )
        summary = summarize_totals(evaluator.score_episodes(episodes), catalog.class_names)
        recorded = {key: settings[key] for key in ("split", "protocol", "shots", "voting")}
        recorded |= {"fold": config.data.fold, "episodes": episode_source}
        write_episodes(directory / results.EPISODES_FILENAME, episodes, catalog)
        write_json(
            directory / results.METRICS_FILENAME,
            results.create_result(summary, recorded, model.config, catalog, classes, episodes),
        )
        if archive := results.archive_results(workdir):
            print(f"Moved the previous evaluation to {archive}.")

    path = workdir / results.METRICS_FILENAME
    result = read_json(path)
    print(format_class_table(result), describe_conditions(str(workdir), result), sep="\n\n")
    print(f"\nWrote {path}.")
