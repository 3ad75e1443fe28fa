"""The `prepare` command."""

from argparse import Namespace

from mmc_jax.data_pipelines.datasets import prepare_dataset


def run(arguments: Namespace) -> None:
    index = prepare_dataset(
        arguments.dataset, arguments.source, arguments.data_dir, arguments.annotations
    )
    catalog = index.catalog
    print(
        f"{index.shard_paths[0].parent} holds {catalog.release}: {len(catalog.video_names)} "
        f"videos, {len(catalog.frame_names)} frames and {len(catalog.class_names)} classes."
    )
