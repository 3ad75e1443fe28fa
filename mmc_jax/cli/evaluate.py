"""The `eval` command."""

import importlib
from argparse import Namespace

from mmc_jax.cli import experiment
from mmc_jax.cli.config_files import load_config
from mmc_jax.processes import check_shared_directory


def run(arguments: Namespace) -> None:
    config = load_config(arguments.config, arguments.overrides)
    experiment.check_ranges(config, ("eval",))
    check_shared_directory(arguments.workdir)
    task_module = importlib.import_module(f"mmc_jax.cli.{config.task}.evaluation")
    task_module.run_evaluation(arguments, config)
