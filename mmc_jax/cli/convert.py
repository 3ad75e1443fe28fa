"""The `convert` command."""

from argparse import Namespace

from mmc_jax.cli import experiment
from mmc_jax.cli.config_files import load_config
from mmc_jax.errors import InputError, check_choice
from mmc_jax.files import check_outputs_absent
from mmc_jax.tasks.catalog import FOLDS
from mmc_jax.weights.conversion import export_checkpoint, import_checkpoint
from mmc_jax.weights.model_directory import load_model, save_model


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
        export_checkpoint(load_model(source), output)
    elif not arguments.config:
        raise InputError(
            f"{source} is not a model directory, and converting a checkpoint needs its config. "
            "Pass one, such as --config=configs/youtube_vis.py:baseline."
        )
    else:
        config = load_config(arguments.config, arguments.overrides)
        check_choice("data.fold", config.data.fold, (*FOLDS, None))
        model = import_checkpoint(
            source,
            experiment.get_architecture(config),
            experiment.get_preprocessing(config),
            config.model.backbone_weights,
            config.data.fold,
            config.seed,
        )
        save_model(output, model, overwrite=arguments.overwrite)
    print(f"Wrote {output}.")
