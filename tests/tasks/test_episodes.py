import dataclasses
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmc_jax.data_pipelines.youtube_vis import CLASSES_2019
from mmc_jax.errors import InputError
from mmc_jax.tasks.episodes import (
    EpisodeSampler,
    sample_balanced_episodes,
    sample_evaluation_episodes,
    sample_held_out_episodes,
)
from tests.support import create_catalog

video_lengths = st.lists(st.integers(1, 9), min_size=2, max_size=9)


def create_sampler(catalog, shots=1, seed=0):
    return EpisodeSampler(catalog, list(catalog.class_names), 5, shots, 15, 0.5, seed)


@pytest.mark.parametrize(
    ("fold", "expected"),
    [
        (1, "person skateboard snake duck train motorbike deer truck snowboard frog"),
        (2, "giant_panda sedan monkey cat horse giraffe owl zebra boat eagle"),
        (3, "lizard ape hand cow turtle leopard surfboard tiger shark earless_seal"),
        (4, "parrot dog rabbit fish bear fox airplane elephant mouse tennis_racket"),
    ],
)
def test_folds_hold_the_published_classes(fold, expected):
    catalog = create_catalog({class_id: [1, 1] for class_id in range(1, 41)})
    test_ids, train_ids = (catalog.split_classes(fold, s).class_ids for s in ("test", "train"))
    assert [CLASSES_2019.split()[i - 1] for i in test_ids] == expected.split()
    assert sorted(test_ids + train_ids) == list(range(1, 41))


def test_class_with_one_video_is_skipped_and_counted():
    catalog = create_catalog({1: [3, 3], 5: [3], 9: [], 2: [3]})
    assert catalog.split_classes(1, "test") == ([1], [5, 9])
    with pytest.raises(InputError, match="No test class of fold 2 has two videos"):
        catalog.split_classes(2, "test")
    with pytest.raises(InputError, match=r"data\.fold is 0"):
        catalog.split_classes(0, "test")


def test_frame_with_an_empty_mask_is_a_query_but_never_a_support():
    catalog = create_catalog({1: [3, 3]})
    catalog.annotations[[0, 2], 2] = 0
    assert catalog.class_videos[1][0].frames.tolist() == [0, 1, 2]
    assert catalog.class_videos[1][0].support_frames.tolist() == [1]


@given(video_lengths, st.integers(1, 7), st.integers(0, 10**6))
def test_training_episode_invariants(lengths, shots, step):
    catalog = create_catalog({1: lengths})
    episode = create_sampler(catalog, shots).sample(step, 0)

    [query_video] = set(catalog.frame_videos[episode.query_frames])
    support_videos = catalog.frame_videos[episode.support_frames].tolist()
    assert query_video not in support_videos
    assert len(support_videos) == shots
    assert len(set(support_videos)) == min(shots, len(lengths) - 1)
    for video, count in Counter(support_videos).items():
        frames = {f for f in episode.support_frames if catalog.frame_videos[f] == video}
        assert len(frames) == min(count, lengths[video])
    consecutive_count = min(lengths[query_video], 5)
    expected_steps = [1] * (consecutive_count - 1) + [0] * (5 - consecutive_count)
    assert np.diff(episode.query_frames).tolist() == expected_steps
    assert len(set(zip(episode.rotation_degrees[:5], episode.flips[:5], strict=True))) == 1
    assert np.abs(episode.rotation_degrees).max() <= 15


def test_episode_depends_on_seed_step_and_batch_index_only():
    catalog = create_catalog({1: [9] * 9, 2: [9] * 9})
    arguments = [(0, 3, 1), (1, 3, 1), (0, 4, 1), (0, 3, 2), (0, 1, 3), (0, 3, 1)]
    episodes = [str(create_sampler(catalog, seed=seed).sample(*rest)) for seed, *rest in arguments]
    assert episodes[0] == episodes[-1]
    assert len(set(episodes)) == 5


def test_classes_are_balanced_whatever_their_video_counts():
    sampler = create_sampler(create_catalog({1: [2] * 60, 2: [2] * 2}))
    counts = Counter(sampler.sample(step, 0).class_id for step in range(1000))
    assert 450 < counts[2] < 550


@given(video_lengths, st.integers(1, 7))
def test_evaluation_queries_are_all_videos_without_a_support(lengths, shots):
    catalog = create_catalog({1: lengths})
    episodes = sample_evaluation_episodes(catalog, [1], shots, run_count=3, seed=0)
    assert episodes == sample_evaluation_episodes(catalog, [1], shots, run_count=5, seed=0)[:3]
    for episode in episodes:
        support_videos = set(catalog.frame_videos[episode.support_frames].tolist())
        assert len(episode.support_frames) == shots
        assert len(support_videos) == min(shots, len(lengths) - 1)
        assert sorted([*support_videos, *episode.query_videos]) == list(range(len(lengths)))


def test_query_without_the_class_never_shows_it_even_unmasked():
    catalog = create_catalog({1: [1] * 3, 2: [1] * 3})
    catalog = dataclasses.replace(catalog, unmasked_classes=np.array([[3, 1], [4, 1]]))
    sampler = dataclasses.replace(create_sampler(catalog), absent_probability=0.5)
    episodes = [sampler.sample(step, 0) for step in range(600)]
    videos = Counter(e.query_frames[0] for e in episodes if e.class_id == 1)
    assert videos.keys() == {0, 1, 2, 5}
    absent = [e.query_frames[0] < 3 for e in episodes if e.class_id == 2]
    assert 0.4 < np.mean(absent) < 0.6


def test_balanced_episodes_take_the_classes_in_turn():
    catalog = create_catalog({1: [2] * 30, 2: [2] * 2, 3: [2] * 5})
    episodes = sample_balanced_episodes(catalog, [1, 2, 3], 1, run_count=1, seed=0, count=300)
    assert Counter(episode.class_id for episode in episodes) == {1: 100, 2: 100, 3: 100}
    for _, class_id, [support], [query] in episodes:
        assert query != catalog.frame_videos[support]
        assert {query, catalog.frame_videos[support]} <= catalog.class_videos[class_id].keys()


@pytest.mark.parametrize(("max_count", "expected_queries"), [(0, [4, 9, 14]), (1, [4])])
def test_held_out_videos_are_scored_once_with_training_supports(max_count, expected_queries):
    catalog = create_catalog({1: [2] * 5, 2: [2] * 10, 3: [2] * 2})
    catalog = dataclasses.replace(catalog, video_names=np.arange(1, 18).astype(str))
    splits = catalog.split_images(5, "test"), catalog.split_images(5, "train")
    episodes = sample_held_out_episodes(*splits, [1, 2, 3], 3, 1, 0, max_count)
    assert sorted(query for x in episodes for query in x.query_videos) == expected_queries
    for episode in episodes:
        videos = set(catalog.frame_videos[episode.support_frames].tolist())
        assert len(videos) == 3
        assert videos <= set(catalog.class_videos[episode.class_id]) - {4, 9, 14}
    with pytest.raises(InputError, match="both a training video and a held-out one"):
        sample_held_out_episodes(*splits, [3], 3, 1, 0, max_count)
