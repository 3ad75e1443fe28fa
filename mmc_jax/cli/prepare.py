"""The `prepare` command."""

import shlex
from argparse import Namespace

from mmc_jax.data_pipelines.datasets import prepare_dataset
from mmc_jax.errors import InputError


def run(arguments: Namespace) -> None:
    try:
        flags = None if arguments.beam_options is None else shlex.split(arguments.beam_options)
    except ValueError as error:
        raise InputError(f"--beam_options is not valid: {error}. Check its quotes.") from error
    index = prepare_dataset(
        arguments.dataset, arguments.source, arguments.data_dir, arguments.annotations, flags
    )
    catalog = index.catalog
    print(
        f"{index.shard_paths[0].parent} holds {catalog.release}: {len(catalog.video_names)} "
        f"videos, {len(catalog.frame_names)} frames and {len(catalog.class_names)} classes."
    )
