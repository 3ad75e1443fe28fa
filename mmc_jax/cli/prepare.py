"""The `prepare` command."""

import shlex
from argparse import Namespace
from functools import partial

from mmc_jax.cli.arguments import SENTENCE_DATASETS
from mmc_jax.data_pipelines.datasets import prepare_dataset
from mmc_jax.data_pipelines.records import read_objects
from mmc_jax.errors import InputError
from mmc_jax.files import stage_outputs
from mmc_jax.tasks.expressions import select_split


def run(arguments: Namespace) -> None:
    try:
        flags = None if arguments.beam_options is None else shlex.split(arguments.beam_options)
    except ValueError as error:
        raise InputError(f"--beam_options is not valid: {error}. Check its quotes.") from error
    if arguments.export_masks and arguments.dataset not in SENTENCE_DATASETS:
        raise InputError(
            f"--export_masks is for datasets with sentences, not for {arguments.dataset}."
        )
    index = prepare_dataset(
        arguments.dataset, arguments.source, arguments.data_dir, arguments.annotations, flags
    )
    catalog, metadata = index.catalog, index.metadata
    counts = f"{len(catalog.video_names)} videos, {len(catalog.frame_names)} frames"
    classes = f" and {len(catalog.class_names)} classes" if catalog.class_names else ""
    print(f"{index.shard_paths[0].parent} holds {catalog.release}: {counts}{classes}.")
    for split in (select_split(metadata, name, "The split") for name in metadata.get("splits", ())):
        masks = "with" if split.has_masks else "without"
        print(
            f"{split.name}: {len(split.videos)} videos and {split.expression_count} expressions, "
            f"{masks} masks."
        )
        if arguments.export_masks and split.has_masks:
            from mmc_jax.evaluation.referring import export_true_masks  # Imports JAX.

            with stage_outputs(arguments.export_masks, [split.name], overwrite=False) as staging:
                export_true_masks(
                    staging / split.name, catalog, split, partial(read_objects, index)
                )
