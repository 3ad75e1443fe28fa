"""The input pipeline's workload, which is the only one that needs TensorFlow."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from mmc_jax.benchmark.measurement import Workload
from mmc_jax.benchmark.referring_workloads import ReferringSettings
from mmc_jax.benchmark.workloads import Settings, TrainingSettings
from mmc_jax.data_pipelines import (
    generated_actions,
    generated_sentences,
    generated_videos,
    referring_pipeline,
)
from mmc_jax.data_pipelines.datasets import prepare_dataset
from mmc_jax.data_pipelines.episode_pipeline import read_batches
from mmc_jax.tasks.episodes import EpisodeSampler
from mmc_jax.tasks.expressions import select_split
from mmc_jax.tasks.referring_samples import ClipSampler
from mmc_jax.tasks.task import Batch
from mmc_jax.tasks.tokenizer import Tokenizer, create_word_tokenizer

SOURCE_SIZE = (720, 1280)  # As in most of YouTube-VIS.
CLIP_ZOOM = 4  # Gives about A2D's 320x568 pixels.
SENTENCE_ZOOM = 7  # Gives about as many pixels as 720p.
BATCH_COUNT = 8  # More than the pipeline prefetches.


def create_input_pipeline(settings: TrainingSettings, directory: Path) -> Workload:
    """Reads, decodes, resizes and augments examples of a dataset that it writes to `directory`."""
    if isinstance(settings, Settings):
        batches, unit = _read_episodes(settings, directory), "episode"
    else:
        batches, unit = _read_clips(settings, directory), "clip"
    count = BATCH_COUNT * settings.batch_size
    return Workload(lambda: sum(1 for _ in islice(batches, BATCH_COUNT)), unit, count, None)


def _read_clips(settings: ReferringSettings, directory: Path) -> Iterator[Batch]:
    generated_sentences.write_dataset(directory / "source", {"train": 16}, SENTENCE_ZOOM)
    index = prepare_dataset("generated_sentences", directory / "source", directory)
    split = select_split(index.metadata, "train", "The split")
    sampler = ClipSampler(
        index.catalog, split, settings.clip_length, settings.batch_size, settings.augmentation, 0
    )
    tokenizer = Tokenizer(create_word_tokenizer([]))
    return referring_pipeline.read_batches(
        index, sampler, tokenizer, range(settings.batch_size), range(1 << 40)
    )


def _read_episodes(settings: Settings, directory: Path) -> Iterator[Batch]:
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
    return read_batches(
        index, sampler, settings.preprocessing, batch_indices, range(1 << 40), window_length
    )
