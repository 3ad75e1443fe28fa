"""Episodes on a directory in DAVIS layout, scored as a user of `segment` would see them.

The file is a JSON list. Each entry has a `protocol`, which only groups the scores, a `query` video
and `supports` as [video, frame] names. Every object of a mask is foreground.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmc_jax.errors import InputError
from mmc_jax.evaluation.jobs import run_jobs
from mmc_jax.evaluation.metrics import ScoreTotals, average
from mmc_jax.evaluation.segment_protocol import SegmentVideo
from mmc_jax.files import report_malformed_file
from mmc_jax.media.images import list_images, list_visible_entries
from mmc_jax.media.masks import VOID, MaskReader, write_mask


class AnnotatedFrame(NamedTuple):
    image: Path
    mask: Path


class VideoEpisode(NamedTuple):
    protocol: str
    query: str
    frames: list[AnnotatedFrame]
    supports: list[AnnotatedFrame]


def parse_video_episodes(entries: list[Any], path: Path, root: Path) -> list[VideoEpisode]:
    """`entries` is the content of `path`, and `root` holds JPEGImages/ and Annotations/."""
    for name in ("JPEGImages", "Annotations"):
        if not (root / name).is_dir():
            raise InputError(
                f"The episodes in {path} need {root / name}. Set data.data_dir to the directory "
                "that holds JPEGImages/ and Annotations/."
            )
    video_names = {video.name for video in list_visible_entries(root / "JPEGImages")}

    def list_frames(video: str) -> dict[str, AnnotatedFrame]:
        if video not in video_names:
            raise InputError(f"{path} names the video {video}, which {root} lacks. Correct it.")
        images, masks = (list_images(root / name / video) for name in ("JPEGImages", "Annotations"))
        if not images or images.keys() != masks.keys():
            raise InputError(f"The video {video} in {root} needs one mask for each of its frames.")
        return {stem: AnnotatedFrame(image, masks[stem]) for stem, image in images.items()}

    with report_malformed_file(path, "a list of episodes with protocol, query and supports"):
        episodes = [
            VideoEpisode(
                str(entry["protocol"]),
                entry["query"],
                list(list_frames(entry["query"]).values()),
                [list_frames(video)[frame] for video, frame in entry["supports"]],
            )
            for entry in entries
        ]
    if not episodes or any(set(episode.frames) <= set(episode.supports) for episode in episodes):
        raise InputError(f"{path} has no episode, or one with no frame to score. Correct it.")
    return episodes


def score_video_episodes(
    create_function: Callable[[], SegmentVideo],
    episodes: list[VideoEpisode],
    prediction_directory: Path | None,
) -> dict[str, Any]:
    """Averages over an episode's frames, without its supports, and then over episodes."""

    def score_job(segment_video: SegmentVideo, index: int) -> dict[str, Any]:
        episode = episodes[index]
        directory = prediction_directory and prediction_directory / f"{index}_{episode.query}"
        scores = _score_episode(segment_video, episode, directory)
        return {"protocol": episode.protocol, "query": episode.query} | scores

    counts = [len(episode.frames) for episode in episodes]
    rows = run_jobs(lambda: partial(score_job, create_function()), range(len(episodes)), counts)
    protocols = {}
    for protocol in dict.fromkeys(row["protocol"] for row in rows):
        members = [row for row in rows if row["protocol"] == protocol]
        protocols[protocol] = (
            {"episode_count": len(members)}
            | {name: average(row[name] for row in members) for name in ("mean_j", "boundary_f")}
            | {
                name: sum(row[name] for row in members)
                for name in ("object_frames", "missed_frames")
            }
        )
    return {"protocols": protocols, "episodes": rows}


def _read_foreground(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Returns the foreground and the ignored pixels."""
    ids = MaskReader().read(path)
    return (ids > 0) & (ids != VOID), ids == VOID


def _score_episode(
    segment_video: SegmentVideo, episode: VideoEpisode, directory: Path | None
) -> dict[str, Any]:
    supports = [(image, _read_foreground(mask)[0]) for image, mask in episode.supports]
    predictions = segment_video([frame.image for frame in episode.frames], supports)
    totals, object_frames, missed_frames = ScoreTotals(), 0, 0
    for frame, ids in zip(episode.frames, predictions, strict=True):
        if directory:
            directory.mkdir(parents=True, exist_ok=True)
            write_mask(directory / f"{frame.image.stem}.png", ids)
        if frame not in episode.supports:
            truth, ignored = _read_foreground(frame.mask)
            totals.add_frame(truth, ids > 0, ignored)
            object_frames += bool(truth.any())
            missed_frames += bool(truth.any() and not ids.any())
    scores = totals.compute_scores()
    counts = {"object_frames": object_frames, "missed_frames": missed_frames}
    return {name: scores[name] for name in ("mean_j", "boundary_f")} | counts
