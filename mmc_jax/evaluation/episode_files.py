"""Saved lists of evaluation episodes. Videos and frames are stored by name."""

from pathlib import Path
from typing import Any

from mmc_jax.errors import InputError, check_format_version
from mmc_jax.files import read_json, report_malformed_file, write_json
from mmc_jax.tasks.catalog import Catalog
from mmc_jax.tasks.episodes import EvaluationEpisode

FORMAT_VERSION = 1


def write_episodes(path: Path, episodes: list[EvaluationEpisode], catalog: Catalog) -> None:
    entries = [
        {
            "run": episode.run,
            "class_id": episode.class_id,
            "class_name": catalog.class_names[episode.class_id],
            "supports": [catalog.get_frame_key(frame) for frame in episode.support_frames],
            "queries": catalog.video_names[episode.query_videos].tolist(),
        }
        for episode in episodes
    ]
    write_json(path, {"format_version": FORMAT_VERSION, "episodes": entries})


def read_episodes(
    path: Path, catalog: Catalog, class_ids: list[int], shots: int
) -> list[EvaluationEpisode]:
    """Reads episodes, which must have `shots` supports and belong to `class_ids`."""
    content = read_json(path)
    with report_malformed_file(path, "an episodes.json written by `eval`"):
        check_format_version(path, content["format_version"], FORMAT_VERSION)
        episodes = [
            _parse_episode(entry, catalog, class_ids, shots, f"Episode {index} of {path}")
            for index, entry in enumerate(content["episodes"])
        ]
    if not episodes:
        raise InputError(f"{path} lists no episodes. Pass an episodes.json written by `eval`.")
    return episodes


def _parse_episode(
    entry: dict[str, Any], catalog: Catalog, class_ids: list[int], shots: int, source: str
) -> EvaluationEpisode:
    class_id = entry["class_id"]
    if class_id not in class_ids:
        raise InputError(
            f"{source} has class {class_id}, but the classes being scored are {class_ids}. Set "
            "data.fold and eval.split to those of the file."
        )
    if len(entry["supports"]) != shots:
        raise InputError(
            f"{source} has {len(entry['supports'])} supports, but eval.shots is {shots}. Set "
            "eval.shots to that of the file."
        )
    class_videos = catalog.class_videos[class_id]
    video_indices = {str(catalog.video_names[index]): index for index in class_videos}

    def find_video(name: str) -> int:
        if name not in video_indices:
            raise InputError(
                f"{source} names the video {name}, which has no mask of class {class_id} in the "
                "dataset. Prepare the dataset that the file was made from."
            )
        return video_indices[name]

    def find_frame(video: str, name: str) -> int:
        for frame in class_videos[find_video(video)].support_frames:
            if catalog.frame_names[frame] == name:
                return int(frame)
        raise InputError(
            f"{source} names the support {video}/{name}, which has no mask of class {class_id} in "
            "the dataset. Prepare the dataset that the file was made from."
        )

    supports = [find_frame(*key) for key in entry["supports"]]
    queries = [find_video(name) for name in entry["queries"]]
    if not queries or set(queries) & set(catalog.frame_videos[supports].tolist()):
        raise InputError(
            f"{source} has no query video, or one that is also a support's. List at least one "
            "query, and take the supports from other videos."
        )
    return EvaluationEpisode(int(entry["run"]), class_id, supports, queries)
