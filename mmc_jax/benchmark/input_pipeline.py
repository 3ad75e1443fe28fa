"""The input pipeline's workload, which is the only one that needs TensorFlow."""

from itertools import islice
from pathlib import Path

from mmc_jax.benchmark.measurement import Workload
from mmc_jax.benchmark.workloads import Settings
from mmc_jax.data_pipelines import generated_actions, generated_videos
from mmc_jax.data_pipelines.datasets import prepare_dataset
from mmc_jax.data_pipelines.episode_pipeline import read_batches
from mmc_jax.tasks.episodes import EpisodeSampler

SOURCE_SIZE = (720, 1280)  # As in most of YouTube-VIS.
CLIP_ZOOM = 4  # Gives about A2D's 320x568 pixels.
BATCH_COUNT = 8  # More than the pipeline prefetches.


def create_input_pipeline(settings: Settings, directory: Path) -> Workload:
    """Reads, decodes, resizes and augments episodes of a dataset that it writes to `directory`."""
    source, window_length = directory / "source", settings.architecture.input_length
    if window_length > 1:
        generated_actions.write_dataset(source, "motion", video_count=16, zoom=CLIP_ZOOM)
    else:
        generated_videos.write_dataset(source, video_count=16, frame_size=SOURCE_SIZE)
    index = prepare_dataset(
        "generated_motion" if window_length > 1 else "generated_videos", source, directory
    )
    sampler = EpisodeSampler(
        index.catalog,
        index.catalog.split_classes(None, "train").class_ids,
        settings.architecture.clip_length,
        settings.training_shots,
        max_rotation_degrees=15,
        flip_probability=0.5,
        seed=0,
    )
    batch_indices = range(settings.batch_size)
    batches = read_batches(
        index, sampler, settings.preprocessing, batch_indices, range(1 << 40), window_length
    )
    episode_count = BATCH_COUNT * settings.batch_size
    return Workload(
        lambda: sum(1 for _ in islice(batches, BATCH_COUNT)), "episode", episode_count, None
    )
