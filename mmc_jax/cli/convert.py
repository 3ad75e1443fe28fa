"""The `convert` command."""

from argparse import Namespace
from pathlib import Path

from ml_collections import ConfigDict

from mmc_jax.cli.config_files import load_config
from mmc_jax.cli.fewshot import settings as fewshot_settings
from mmc_jax.cli.referring import settings as referring_settings
from mmc_jax.errors import InputError, check_choice
from mmc_jax.files import check_outputs_absent
from mmc_jax.tasks.catalog import FOLDS
from mmc_jax.weights import referring_model
from mmc_jax.weights.any_model import AnyStoredModel, load_any_model
from mmc_jax.weights.conversion import export_checkpoint, import_checkpoint
from mmc_jax.weights.model_config import REFERRING_TASK
from mmc_jax.weights.model_directory import StoredModel


def run(arguments: Namespace) -> None:
    source, output = arguments.checkpoint, arguments.output
    if source.resolve() == (output / "model.safetensors").resolve() or (
        (source / "model.safetensors").resolve() == output.resolve()
    ):
        raise InputError(
            f"Writing {output} would replace the input {source}. Choose another --output."
        )
    if source.is_dir():
        if not arguments.overwrite:
            check_outputs_absent(output.parent, [output.name])
        if isinstance(stored := load_any_model(source), StoredModel):
            export_checkpoint(stored, output)
        else:
            referring_model.export_checkpoint(stored, output)
    elif not arguments.config:
        raise InputError(
            f"{source} is not a model directory, and converting a checkpoint needs its config. "
            "Pass one, such as --config=configs/youtube_vis.py:baseline."
        )
    else:
        config = load_config(arguments.config, arguments.overrides)
        _import_checkpoint(source, config).save(output, overwrite=arguments.overwrite)
    print(f"Wrote {output}.")


def _import_checkpoint(path: Path, config: ConfigDict) -> AnyStoredModel:
    if config.task == REFERRING_TASK:
        architecture = referring_settings.get_architecture(config)
        return referring_model.import_checkpoint(
            path, architecture, referring_settings.get_preprocessing(config)
        )
    check_choice("data.fold", config.data.fold, (*FOLDS, None))
    return import_checkpoint(
        path,
        fewshot_settings.get_architecture(config),
        fewshot_settings.get_preprocessing(config),
        config.model.backbone_weights,
        config.data.fold,
        config.seed,
    )
