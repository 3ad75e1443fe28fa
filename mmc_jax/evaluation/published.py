"""Published few-shot scores, and the conditions they were measured under."""

from typing import NamedTuple

from mmc_jax.errors import format_names
from mmc_jax.evaluation.results import ACTION_TASK, Result

RELEASE = "YouTube-VIS 2019"
VIDEO_COUNT = 2238
IMAGE_SIZE = "241x425"
BACKBONE_REPOSITORY = "timm/resnet50.tv_in1k"


class PublishedScore(NamedTuple):
    method: str
    source: str
    fold_scores: tuple[float, ...]  # Empty if the source gives only the mean.
    mean: float
    boundary_f: float | None = None


PUBLISHED_SCORES = (
    PublishedScore("PMMs", "MMC, HPAN", (32.9, 61.1, 56.8, 55.9), 51.7, 47.9),
    PublishedScore("PFENet", "MMC, HPAN", (37.8, 64.4, 56.3, 56.4), 53.7, 46.8),
    PublishedScore("PPNet", "MMC, HPAN", (45.5, 63.8, 60.4, 58.9), 57.1, 45.6),
    PublishedScore("DANet", "MMC, HPAN", (41.5, 64.8, 61.3, 61.4), 57.2, 55.6),
    PublishedScore("DANet, fine-tuned online", "MMC, HPAN", (43.2, 65.0, 62.0, 61.8), 58.0, 56.3),
    PublishedScore("TTI", "HPAN", (), 60.8),
    PublishedScore("HPAN", "HPAN", (), 62.2, 61.4),
    PublishedScore("HPAN, fine-tuned online", "HPAN", (), 63.5, 62.4),
    PublishedScore("baseline", "MMC", (49.5, 69.5, 63.8, 65.2), 62.0),
    PublishedScore("query", "MMC", (49.4, 70.5, 62.9, 64.3), 61.8),
    PublishedScore("stacked", "MMC", (50.7, 69.8, 63.2, 64.4), 62.0),
    PublishedScore("multigrid", "MMC", (51.5, 70.6, 63.0, 64.6), 62.4),
)


# Common A2D's one-shot and five-shot "mIoU", from the MMC paper.
PUBLISHED_ACTION_SCORES = {
    "Co-attention": (43.3, 44.8),
    "Single-scale transformer": (50.6, 52.5),
    "static (Baseline)": (18.1, 21.9),
    "static_dynamic (Baseline++)": (45.2, 47.7),
    "multigrid (MMC)": (51.9, 54.5),
}


def list_differences(result: Result) -> list[str]:
    """Returns the reasons why `result` is not comparable with the published scores."""
    dataset, evaluation, model = result["dataset"], result["evaluation"], result["model"]
    backbone_weights = model["backbone_weights"]
    conditions: list[tuple[str, object, object]] = [
        ("the dataset", dataset["release"], RELEASE),
        ("the video count", dataset["video_count"], VIDEO_COUNT),
        ("the protocol", evaluation["protocol"], "danet"),
        ("the shot count", evaluation["shots"], 5),
        ("the drawing of supports per video", evaluation.get("redraw_supports", False), False),
        ("the use of training supports", evaluation.get("training_supports", False), False),
    ]
    if result["task"] == ACTION_TASK:
        conditions = [
            ("the folds", "this project's split", "Common A2D's, which is not public"),
            ("the dataset", dataset["release"], "A2D"),
        ]
        if count := dataset["missing_video_count"]:
            conditions.append(("the videos", f"a partial dataset, without {count},", "all"))
        if (model["dynamic_weights"] or {}).get("kind") == "random":
            conditions.append(("the dynamic backbone's weights", "random", "Kinetics-400's"))
    conditions += [
        ("the split", evaluation["split"], "test"),
        ("the voting rule", evaluation["voting"], "peak"),
        ("the minimum mask share", evaluation.get("min_mask_share", 0), 0),
        ("the episode count", evaluation.get("episode_count") or "every video", "every video"),
        ("the input size", "x".join(map(str, model["preprocessing"]["image_size"])), IMAGE_SIZE),
        ("the resize mode", model["preprocessing"]["resize_mode"], "letterbox"),
        ("the backbone", model["architecture"]["backbone"], "resnet50"),
    ]
    # The origin of a backbone in a local file or a checkpoint is unknown.
    if backbone_weights["kind"] == "random":
        conditions.append(("the backbone's weights", "random", BACKBONE_REPOSITORY))
    elif backbone_weights["kind"] == "huggingface":
        conditions.append(("the backbone's weights", backbone_weights["name"], BACKBONE_REPOSITORY))
    differences = [
        f"{name}: {actual} instead of {expected}"
        for name, actual, expected in conditions
        if actual != expected
    ]
    for key in (
        "skipped_classes",
        "classes_without_episodes",
        "classes_with_repeated_support_videos",
        "classes_seen_in_training",
    ):
        if evaluation[key]:
            names = format_names(entry["name"] for entry in evaluation[key])
            differences.append(f"{key.replace('_', ' ')} ({len(evaluation[key])}): {names}")
    return differences
