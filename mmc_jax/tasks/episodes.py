"""Seeded sampling of training and evaluation episodes from a catalog."""

import zlib
from dataclasses import dataclass
from itertools import chain, product, zip_longest
from typing import NamedTuple

import numpy as np

from mmc_jax.errors import InputError
from mmc_jax.tasks.catalog import Catalog, ClassVideo


def draw_supports(rng: np.random.Generator, videos: list[ClassVideo], shots: int) -> list[int]:
    """Draws `shots` frames from the first `shots` of `videos`, which take turns if too few.

    A frame repeats only after every frame of its video has been drawn.
    """
    frames = [rng.permutation(video.support_frames) for video in videos[:shots]]
    turns = (divmod(shot, len(frames)) for shot in range(shots))
    return [int(frames[video][turn % len(frames[video])]) for turn, video in turns]


class TrainingEpisode(NamedTuple):
    class_id: int
    query_frames: list[int]
    support_frames: list[int]
    # One value per frame, queries first. The frames of the query clip share theirs.
    rotation_degrees: np.ndarray
    flips: np.ndarray


@dataclass(frozen=True)
class EpisodeSampler:
    catalog: Catalog
    class_ids: list[int]
    clip_length: int
    shots: int
    max_rotation_degrees: float
    flip_probability: float
    seed: int
    absent_probability: float = 0.0  # Of a query that does not show the class.

    def sample(self, step: int, batch_index: int) -> TrainingEpisode:
        """Depends only on `seed` and the arguments. Every class is equally likely."""
        rng = np.random.default_rng([self.seed, step, batch_index])
        class_id = self.class_ids[rng.integers(len(self.class_ids))]
        videos = list(self.catalog.class_videos[class_id].values())
        chosen = rng.choice(len(videos), min(self.shots + 1, len(videos)), replace=False)
        query, *others = (videos[index] for index in chosen)

        if self.absent_probability and rng.random() < self.absent_probability:
            query = self._draw_video_without(rng, class_id) or query

        start = max(int(rng.integers(len(query.frames))) - self.clip_length + 1, 0)
        clip = query.frames.take(range(start, start + self.clip_length), mode="clip")
        repeats = [self.clip_length] + [1] * self.shots
        return TrainingEpisode(
            class_id,
            clip.tolist(),
            draw_supports(rng, others, self.shots),
            np.repeat(rng.uniform(-1, 1, len(repeats)) * self.max_rotation_degrees, repeats),
            np.repeat(rng.random(len(repeats)) < self.flip_probability, repeats),
        )

    def describe_batch(self, step: int, batch_size: int) -> str:
        """Returns one line per episode, with its class and frames."""

        def describe_episode(episode: TrainingEpisode) -> str:
            queries, supports = (
                ", ".join("/".join(self.catalog.get_frame_key(frame)) for frame in frames)
                for frames in (episode.query_frames, episode.support_frames)
            )
            return f"{self.catalog.class_names[episode.class_id]}: {queries}; supports {supports}"

        episodes = (self.sample(step, index) for index in range(batch_size))
        return "\n".join(f"  {i}. {describe_episode(x)}" for i, x in enumerate(episodes))

    def _draw_video_without(self, rng: np.random.Generator, class_id: int) -> ClassVideo | None:
        """Draws from the other classes, so that negatives are as varied as positives."""
        for other_id in rng.permutation(self.class_ids):
            videos = self.catalog.class_videos[other_id]
            video = list(videos)[rng.integers(len(videos))]
            if (video, class_id) not in self.catalog.visible_classes:
                return videos[video]
        return None


class EvaluationEpisode(NamedTuple):
    """One draw of supports, and the videos that are segmented with it."""

    run: int
    class_id: int
    support_frames: list[int]
    query_videos: list[int]


def sample_evaluation_episodes(
    catalog: Catalog, class_ids: list[int], shots: int, run_count: int, seed: int
) -> list[EvaluationEpisode]:
    """DANet's episodes: per class and run, every video without a support is a query."""
    episodes = []
    for run in range(run_count):
        for class_id in class_ids:
            rng = np.random.default_rng([seed, run, class_id])
            videos = catalog.class_videos[class_id]
            order = rng.permutation(list(videos)).tolist()
            support_count = min(shots, len(order) - 1)
            supports = draw_supports(rng, [videos[i] for i in order[:support_count]], shots)
            episodes.append(
                EvaluationEpisode(run, class_id, supports, sorted(order[support_count:]))
            )
    return episodes


def sample_balanced_episodes(
    catalog: Catalog, class_ids: list[int], shots: int, run_count: int, seed: int, count: int
) -> list[EvaluationEpisode]:
    """Per run, `count` episodes of one query each. The classes take turns."""
    episodes = []
    for run, index in np.ndindex(run_count, count):
        rng = np.random.default_rng([seed, run, index])
        class_id = class_ids[index % len(class_ids)]
        videos = catalog.class_videos[class_id]
        query, *others = rng.choice(
            list(videos), min(shots + 1, len(videos)), replace=False
        ).tolist()
        supports = draw_supports(rng, [videos[i] for i in others], shots)
        episodes.append(EvaluationEpisode(run, class_id, supports, [query]))
    return episodes


def sample_independent_episodes(
    catalog: Catalog, class_ids: list[int], shots: int, run_count: int, seed: int
) -> list[EvaluationEpisode]:
    """Every video of a class is a query, with its own supports from the class's other videos."""
    episodes = []
    for class_id in class_ids:
        videos = catalog.class_videos[class_id]
        names = sorted(videos, key=lambda video: str(catalog.video_names[video]))
        for query, run in product(names, range(run_count)):
            name_hash = zlib.crc32(str(catalog.video_names[query]).encode())
            rng = np.random.default_rng([seed, run, class_id, name_hash])
            others = [videos[i] for i in rng.permutation([i for i in names if i != query])]
            episodes.append(
                EvaluationEpisode(run, class_id, draw_supports(rng, others, shots), [query])
            )
    return episodes


def sample_held_out_episodes(
    held_out: Catalog,
    training: Catalog,
    class_ids: list[int],
    shots: int,
    run_count: int,
    seed: int,
    max_count: int,
) -> list[EvaluationEpisode]:
    """Per run, each video of `held_out` is a query at most once, with supports from `training`.

    The classes take turns until there are `max_count` episodes, unless that is 0.
    """
    episodes: list[EvaluationEpisode] = []
    for run in range(run_count):
        rng, class_episodes = np.random.default_rng([seed, run]), []
        for class_id in class_ids:
            videos, members = training.class_videos[class_id], []
            candidates = np.array(list(videos), int)
            for query in rng.permutation(list(held_out.class_videos[class_id])).tolist():
                chosen = rng.choice(candidates, min(shots + 1, len(videos)), replace=False)
                if others := [videos[i] for i in chosen if i != query]:
                    supports = draw_supports(rng, others, shots)
                    members.append(EvaluationEpisode(run, class_id, supports, [query]))
            class_episodes.append(members)
        episodes += [x for x in chain(*zip_longest(*class_episodes)) if x][: max_count or None]
    if not episodes:
        raise InputError(
            "No class has both a training video and a held-out one. Lower data.holdout_modulus, "
            "or add videos."
        )
    return episodes
