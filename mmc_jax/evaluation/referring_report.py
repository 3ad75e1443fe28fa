"""Formatting the results of text models beside the published scores."""

from mmc_jax.evaluation.results import Result
from mmc_jax.evaluation.tables import format_score, format_table

METRICS = ("j_and_f", "j", "f")
DAVIS_SETS = ("annotator 1", "annotator 1, full video", "annotator 2", "annotator 2, full video")
# Method, dataset and split, and J&F.
PUBLISHED_SCORES = (
    ("MUTR, Swin-L: the 2024 winner (J 50.48, F 58.46)", "MeViS 2023 test", 54.47),
    ("The 2024 runner-up", "MeViS 2023 test", 54.20),
    ("The 2024 third place", "MeViS 2023 test", 52.80),
    ("MUTR, Swin-L, fine-tuned", "MeViS 2023 valid", 48.57),
    ("MUTR, Swin-L, earlier datasets only", "MeViS 2023 valid", 43.43),
    ("SOC, Video Swin-B, fine-tuned", "MeViS 2023 valid", 46.64),
    ("SOC, Video Swin-B, earlier datasets only", "MeViS 2023 valid", 43.94),
    ("LMPM", "MeViS 2023 valid", 37.2),
    ("SAMWISE", "MeViS 2023 valid", 49.5),
    ("LMPM", "MeViS 2023 valid_u", 40.2),
    ("SAMWISE", "MeViS 2023 valid_u", 57.1),
    ("MUTR, ResNet-50", "Ref-YouTube-VOS valid", 61.9),
    ("MUTR, Swin-L", "Ref-YouTube-VOS valid", 68.4),
    ("MUTR, Video Swin-T", "Ref-YouTube-VOS valid", 64.0),
    ("MUTR, Video Swin-B", "Ref-YouTube-VOS valid", 67.5),
    ("MUTR, ResNet-50", "Ref-DAVIS17 valid", 65.3),
    ("MUTR, Swin-L", "Ref-DAVIS17 valid", 68.0),
    ("MUTR, Video Swin-T", "Ref-DAVIS17 valid", 66.5),
    ("MUTR, Video Swin-B", "Ref-DAVIS17 valid", 66.4),
)
SUB_VIDEO_LENGTHS = (1, 5, 10, 20, 30, 40)
SUB_VIDEO_SCORES = {
    "non_continuous": (47.25, 47.88, 48.11, 48.49, 48.57, 48.64),
    "continuous": (47.25, 48.31, 48.55, 48.75, 48.64, 48.92),
    "none": (46.07, 46.85, 47.30, 47.92, 48.22, 47.32),
}


def format_referring_results(results: dict[str, Result]) -> str:
    rows = []
    for name, result in results.items():
        dataset = result["dataset"]
        evaluation = result["evaluation"]
        model = result["model"]["architecture"]
        conditions = [
            f"{model['variant']}, {model['backbone']}",
            dataset["release"],
            evaluation["split"],
            f"{dataset['video_count']} / {dataset['expression_count']}",
            f"{evaluation['sampling']}, {evaluation['sub_video_length']}",
        ]
        labelled = [
            (f"{name}: {label}", x) for label, x in zip(DAVIS_SETS, result["sets"], strict=False)
        ]
        for label, metrics in (*labelled, (name, result["metrics"])):
            rows.append([label, *conditions, *(format_score(metrics.get(x)) for x in METRICS)])
    header = ["Workdir", "Model", "Dataset", "Split", "Videos / expressions", "Sub-videos"]
    return format_table([*header, "J&F", "J", "F"], rows)


def format_referring_report(results: dict[str, Result]) -> str:
    ablation = [[name, *(f"{x:.2f}" for x in scores)] for name, scores in SUB_VIDEO_SCORES.items()]
    sections = [
        "## Segmentation by sentence\n\nPercentages. A split without masks has no scores.",
        format_referring_results(results),
        "## Published scores\n\nOnly scores of the same dataset and split are comparable.",
        format_table(["Method", "Dataset and split", "J&F"], [list(x) for x in PUBLISHED_SCORES]),
        "## Published sub-video ablation\n\nJ&F of the fine-tuned MUTR on MeViS 2023 valid, by "
        "length.",
        format_table(["Sampling", *map(str, SUB_VIDEO_LENGTHS)], ablation),
    ]
    return "\n\n".join(sections)
