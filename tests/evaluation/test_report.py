import dataclasses
import json

import pytest

from mmc_jax.evaluation.published import PUBLISHED_SCORES, list_differences
from mmc_jax.evaluation.report import METRIC_LABELS, format_report
from mmc_jax.evaluation.results import create_result
from mmc_jax.models.architecture import Architecture
from mmc_jax.tasks.episodes import sample_evaluation_episodes
from mmc_jax.tasks.preprocessing import Preprocessing
from mmc_jax.weights.backbone_weights import BackboneOrigin
from mmc_jax.weights.model_config import ModelConfig, TrainingRecord
from tests.support import create_catalog


def create_benchmark_result(fold, score=60.0, video_counts=None, trained_classes=(), **settings):
    """Returns a result under the published conditions, apart from the arguments."""
    counts = dict.fromkeys(range(1, 40), 56) | {40: 54} | (video_counts or {})
    catalog = create_catalog({class_id: [1] * count for class_id, count in counts.items()})
    catalog = dataclasses.replace(catalog, release="YouTube-VIS 2019")
    classes = catalog.split_classes(fold, "test")
    origin = BackboneOrigin("huggingface", "timm/resnet50.tv_in1k", "0")
    training = TrainingRecord(fold, "the last one", classes=list(trained_classes), steps=9)
    defaults = {
        "split": "test",
        "protocol": "danet",
        "shots": 5,
        "voting": "peak",
        "episodes": "drawn",
    }
    result = create_result(
        {"metrics": {name: {"mean": score, "std": 1.5} for name in METRIC_LABELS}},
        defaults | {"fold": fold} | settings,
        ModelConfig(Architecture(), Preprocessing(), origin, training),
        catalog,
        classes,
        sample_evaluation_episodes(catalog, classes.class_ids, 5, 5, 0),
    )
    return json.loads(json.dumps(result))


def parse_rows(report):
    lines = [line for line in report.splitlines() if line.startswith("|")]
    return [[cell.strip() for cell in line[1:-1].split(" | ")] for line in lines]


def get_fold_scores(report):
    rows = parse_rows(report)
    return [row[2:7] for row in rows if row[:2] == ["multigrid (default equations)", "Mean J"]]


def test_four_fold_mean_needs_all_four_folds_under_the_same_settings():
    results = {f"fold{fold}": create_benchmark_result(fold, 10 * fold) for fold in (1, 2, 3)}
    assert get_fold_scores(format_report(results)) == [["10.0", "20.0", "30.0", "-", "-"]]
    results["one_shot"] = create_benchmark_result(4, 5, shots=1)
    results["fold4"] = create_benchmark_result(4, 60)
    results["repeat"] = create_benchmark_result(1, 11)
    assert sorted(get_fold_scores(format_report(results))) == [
        ["-", "-", "-", "5.0", "-"],
        ["10.0", "20.0", "30.0", "60.0", "30.0"],
        ["11.0", "-", "-", "-", "-"],
    ]


def test_report_labels_the_result_and_shows_the_published_row():
    report = format_report({"run": create_benchmark_result(2)})
    rows = parse_rows(report)
    assert rows[2][:8] == [
        "run",
        "multigrid (default equations)",
        "test",
        "2",
        "5",
        "5",
        "danet",
        "60.0 ± 1.5",
    ]
    assert ["multigrid", '"mIoU"', "51.5", "70.6", "63.0", "64.6", "62.4", "published: MMC"] in rows
    assert "scored at 241x425" in report
    assert "checkpoint: the last one" in report
    assert "not comparable" not in report.lower()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"protocol": "original"}, "the protocol: original instead of danet"),
        ({"shots": 1}, "the shot count: 1 instead of 5"),
        ({"split": "train"}, "the split: train instead of test"),
        ({"video_counts": {2: 50}}, "the video count: 2232 instead of 2238"),
        ({"video_counts": {1: 1, 2: 111}}, "skipped classes (1): class_1"),
        ({"video_counts": {5: 3, 2: 109}}, "classes with repeated support videos (1): class_5"),
        ({"trained_classes": ["class_9"]}, "classes seen in training (1): class_9"),
    ],
)
def test_incomparable_result_says_why(arguments, expected):
    result = create_benchmark_result(1, **arguments)
    assert list_differences(result) == [expected]
    assert expected in format_report({"run": result})


def test_published_means_agree_with_their_folds():
    for score in (score for score in PUBLISHED_SCORES if score.fold_scores):
        assert sum(score.fold_scores) / 4 == pytest.approx(score.mean, abs=0.051)


def test_workdir_name_stays_text():
    assert r"a\|b \<c\>" in format_report({"a|b\n<c>": create_benchmark_result(1)})
