"""Formatting evaluation results beside the published scores."""

import json
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from mmc_jax.errors import check_choice
from mmc_jax.evaluation.published import PUBLISHED_ACTION_SCORES, PUBLISHED_SCORES, list_differences
from mmc_jax.evaluation.referring_report import format_referring_report
from mmc_jax.evaluation.results import ACTION_TASK, VIDEO_EPISODES_TASK, Result
from mmc_jax.evaluation.tables import escape_text, format_score, format_table

METRIC_LABELS = {
    "pooled_miou": "Pooled mIoU",
    "mean_j": "Mean J",
    "fb_iou": "FB-IoU",
    "boundary_f": "Boundary F",
    "vc_7": "VC7",
}
FOLD_LABELS = ("Fold 1", "Fold 2", "Fold 3", "Fold 4")


def format_result(name: str, result: Result) -> str:
    """Returns what `eval` prints."""
    if result["task"] == VIDEO_EPISODES_TASK:
        return _format_protocol_table({name: result})
    return f"{_format_class_table(result)}\n\n{_describe_conditions(name, result)}"


def _format_protocol_table(results: dict[str, Result]) -> str:
    rows = [
        [
            name,
            result["evaluation"]["quality"],
            protocol,
            scores["episode_count"],
            *(format_score(scores[metric]) for metric in ("mean_j", "boundary_f")),
            f"{scores['missed_frames']} of {scores['object_frames']}",
        ]
        for name, result in results.items()
        for protocol, scores in result["protocols"].items()
    ]
    header = ["Workdir", "Quality", "Protocol", "Episodes", "Mean J", "Boundary F", "Missed frames"]
    return format_table(header, rows)


def _format_class_table(result: Result) -> str:
    rows = [[c["id"], c["name"], *_format_metrics(c["metrics"])] for c in result["classes"]]
    rows.append(["", "all", *_format_metrics(result["metrics"])])
    return format_table(["Id", "Class", *METRIC_LABELS.values()], rows)


def format_report(results: dict[str, Result]) -> str:
    """`results` maps a workdir's name to its result."""
    sections = []
    for task, format_section in SECTION_FORMATTERS.items():
        if members := {name: x for name, x in results.items() if x["task"] == task}:
            sections.append(format_section(members))
    for name, result in results.items():
        check_choice(f"The task of {name}", result["task"], SECTION_FORMATTERS)
    return "\n\n".join(sections)


def _format_action_report(results: dict[str, Result]) -> str:
    rows = _list_fold_rows(results, ("mean_j", "pooled_miou"))
    published = [[method, *map(format_score, x)] for method, x in PUBLISHED_ACTION_SCORES.items()]
    sections = [
        "## Actor/action results, on this project's split of A2D",
        _format_result_table(results),
        format_table(["Model", "Metric", *FOLD_LABELS, "Mean", "Source"], rows),
        "## Published on Common A2D\n\nIts split is not public, so these are not comparable.",
        format_table(["Model", 'One-shot "mIoU"', 'Five-shot "mIoU"'], published),
        "## Conditions",
        *(_describe_conditions(name, result) for name, result in results.items()),
    ]
    return "\n\n".join(sections)


def _format_fold_report(results: dict[str, Result]) -> str:
    sections = [
        "## Results\n\nPercentages, as mean ± standard deviation over runs.",
        _format_result_table(results),
        "## Beside the published scores\n\n"
        "Published rows are five-shot scores on YouTube-VIS 2019. The MMC paper does not define "
        'its "mIoU"; the other rows are mean J. A mean needs all four folds.',
        _format_fold_table(results),
        "## Conditions",
        *(_describe_conditions(name, result) for name, result in results.items()),
    ]
    return "\n\n".join(sections)


def _format_metrics(metrics: dict[str, Any]) -> list[str]:
    return [
        format_score(metrics[name]["mean"], metrics[name]["std"]) if name in metrics else "-"
        for name in METRIC_LABELS
    ]


def _get_model_name(result: Result) -> str:
    architecture = result["model"]["architecture"]
    if result["task"] == ACTION_TASK and architecture["variant"] == "baseline":
        return "static" if architecture["dynamic_backbone"] == "none" else "static_dynamic"
    if architecture["variant"] in ("baseline", "matching"):
        return architecture["variant"]
    return f"{architecture['variant']} ({architecture['equations']} equations)"


def _format_result_table(results: dict[str, Result]) -> str:
    keys = ("split", "fold", "shots", "runs", "protocol")
    rows = [
        [
            name,
            _get_model_name(result),
            *(result["evaluation"][key] for key in keys),
            *_format_metrics(result["metrics"]),
        ]
        for name, result in results.items()
    ]
    header = ["Workdir", "Model", *map(str.capitalize, keys), *METRIC_LABELS.values()]
    return format_table(header, rows)


def _group_folds(results: dict[str, Result]) -> list[dict[int, tuple[str, Result]]]:
    """Groups results that differ only in their fold. A repeated fold starts another group."""
    groups: dict[str, list[dict[int, tuple[str, Result]]]] = defaultdict(list)
    for name, result in results.items():
        model, evaluation = result["model"], result["evaluation"]
        settings = [
            result["dataset"],
            model["architecture"],
            model["preprocessing"],
            model["backbone_weights"]["name"] if model["training"]["steps"] else "converted",
            [evaluation[key] for key in ("split", "protocol", "shots", "runs", "voting")],
            evaluation.get("dtype", "float32"),
        ]
        candidates = groups[json.dumps(settings, sort_keys=True)]
        if all(evaluation["fold"] in group for group in candidates):
            candidates.append({})
        group = next(group for group in candidates if evaluation["fold"] not in group)
        group[evaluation["fold"]] = (name, result)
    return [group for candidates in groups.values() for group in candidates]


def _list_fold_rows(results: dict[str, Result], metrics: tuple[str, ...]) -> list[list[str]]:
    rows = []
    for group in _group_folds(results):
        names, members = zip(*group.values(), strict=True)
        is_comparable = not any(map(list_differences, members))
        source = ", ".join(names) + ("" if is_comparable else " (not comparable)")
        for metric in metrics:
            scores = {fold: r["metrics"][metric]["mean"] for fold, (_, r) in group.items()}
            mean = sum(scores.values()) / 4 if len(scores) == 4 else None
            cells = map(format_score, (*(scores.get(fold) for fold in (1, 2, 3, 4)), mean))
            rows.append([_get_model_name(members[0]), METRIC_LABELS[metric], *cells, source])
    return rows


def _format_fold_table(results: dict[str, Result]) -> str:
    rows = _list_fold_rows(results, ("mean_j", "pooled_miou", "boundary_f"))
    for method, source, fold_scores, mean, _ in PUBLISHED_SCORES:
        cells = map(format_score, (*(fold_scores or [None] * 4), mean))
        label = '"mIoU"' if source == "MMC" else METRIC_LABELS["mean_j"]
        rows.append([method, label, *cells, f"published: {source}"])
    rows += [
        [
            score.method,
            METRIC_LABELS["boundary_f"],
            *"----",
            format_score(score.boundary_f),
            "published: HPAN",
        ]
        for score in PUBLISHED_SCORES
        if score.boundary_f is not None
    ]
    return format_table(["Model", "Metric", *FOLD_LABELS, "Mean", "Source"], rows)


def _describe_conditions(name: str, result: Result) -> str:
    evaluation, size = result["evaluation"], result["evaluation"]["scoring_size"]
    lines = [
        f"- {escape_text(name)}: {escape_text(result['dataset']['release'])}, scored at "
        f"{'the original size' if size == 'original' else 'x'.join(map(str, size))}, episodes "
        f"{escape_text(evaluation['episodes'])}, checkpoint: "
        f"{escape_text(result['model']['training']['checkpoint'])}."
    ]
    if differences := list_differences(result):
        lines.append("  Not comparable with the published scores:")
        lines += [f"  - {escape_text(difference)}" for difference in differences]
    else:
        lines.append(f"  Comparable with the published scores of fold {evaluation['fold']} only.")
    return "\n".join(lines)


SECTION_FORMATTERS: dict[str, Callable[[dict[str, Result]], str]] = {
    "fewshot": _format_fold_report,
    "referring": format_referring_report,
    ACTION_TASK: _format_action_report,
    VIDEO_EPISODES_TASK: lambda results: f"## Video episodes\n\n{_format_protocol_table(results)}",
}
