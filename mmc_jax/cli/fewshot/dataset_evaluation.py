"""Scoring a model on a prepared dataset as a config describes, for `eval` and during `train`."""

from functools import partial
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from mmc_jax.cli.fewshot.settings import create_segment_function, get_architecture
from mmc_jax.data_pipelines.record_index import RecordIndex
from mmc_jax.data_pipelines.records import read_frame
from mmc_jax.errors import check_choice
from mmc_jax.evaluation import results
from mmc_jax.evaluation.episode_files import read_episodes
from mmc_jax.evaluation.fewshot import PROTOCOLS, FewShotEvaluator
from mmc_jax.evaluation.segment_protocol import SegmentEvaluator
from mmc_jax.evaluation.totals import summarize_totals
from mmc_jax.tasks.episodes import (
    sample_balanced_episodes,
    sample_evaluation_episodes,
    sample_held_out_episodes,
    sample_independent_episodes,
)
from mmc_jax.tasks.fewshot_predictor import FewShotPredictor
from mmc_jax.weights.model_directory import StoredModel

RECORDED_SETTINGS = (
    "split",
    "protocol",
    "shots",
    "voting",
    "quality",
    "min_mask_share",
    "episode_count",
    "redraw_supports",
    "training_supports",
)


class DatasetEvaluation:
    """The episodes are drawn, or read from `episode_path`, once."""

    def __init__(
        self, config: ConfigDict, index: RecordIndex, episode_path: Path | None = None
    ) -> None:
        self._config, settings = config, config.eval
        window_length = get_architecture(config).input_length
        self._read_frame = partial(read_frame, index, window_length=window_length)
        if window_length > 1:  # Annotated frames are far apart, so they are no video to track.
            check_choice("With a dynamic stream, eval.protocol", settings.protocol, PROTOCOLS)
        catalog = index.catalog.drop_small_masks(settings.min_mask_share)
        select_split = partial(catalog.split_images, config.data.holdout_modulus)
        self.catalog = catalog if settings.training_supports else select_split(settings.split)
        self._classes = self.catalog.split_classes(config.data.fold, settings.split)
        arguments = self.catalog, self._classes.class_ids, settings.shots
        self._episode_source = f"drawn with seed {settings.seed}"
        if episode_path:
            self.episodes = read_episodes(episode_path, *arguments)
            self._episode_source = f"replayed from {episode_path.name}"
        elif settings.training_supports:
            splits = select_split(settings.split), select_split("train")
            self.episodes = sample_held_out_episodes(
                *splits, *arguments[1:], settings.runs, settings.seed, settings.episode_count
            )
        elif count := settings.episode_count:
            self.episodes = sample_balanced_episodes(
                *arguments, settings.runs, settings.seed, count
            )
        else:
            sample = (
                sample_independent_episodes
                if settings.redraw_supports
                else sample_evaluation_episodes
            )
            self.episodes = sample(*arguments, settings.runs, settings.seed)

    def score_model(self, model: StoredModel, predictions: Path | None = None) -> results.Result:
        config, settings = self._config, self._config.eval
        evaluator: SegmentEvaluator | FewShotEvaluator
        if settings.protocol == "segment":
            create_function = partial(create_segment_function, config, model)
            evaluator = SegmentEvaluator(
                create_function, self.catalog, self._read_frame, predictions
            )
        else:
            evaluator = FewShotEvaluator(
                lambda: FewShotPredictor(
                    model.build_model(), model.config.preprocessing, config.dtype
                ),
                self.catalog,
                self._read_frame,
                settings.protocol,
                settings.voting,
                predictions,
            )
        totals = evaluator.score_episodes(self.episodes)
        summary = summarize_totals(totals, self.catalog.class_names)
        recorded: dict[str, Any] = {key: settings[key] for key in RECORDED_SETTINGS}
        recorded |= {key: config.data[key] for key in ("fold", "holdout_modulus")}
        recorded |= {"dtype": config.dtype, "episodes": self._episode_source}
        return results.create_result(
            summary, recorded, model.config, self.catalog, self._classes, self.episodes
        )
