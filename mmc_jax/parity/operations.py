"""Runners for the cases of single operations."""

import jax
import numpy as np
from einops import rearrange
from flax import nnx

from mmc_jax.errors import InputError, check_choice
from mmc_jax.evaluation.metrics import BOUNDARY_TOLERANCE, ScoreTotals, compute_overall_scores
from mmc_jax.layers.conv4d import CenterPivotConv4d
from mmc_jax.layers.resize import ResizeMethod, create_aligned_matrices, resize
from mmc_jax.parity.cases import Arrays, Case
from mmc_jax.tasks.voting import vote
from mmc_jax.weights.torch_layout import load_tensors


def move_channels_last(x: np.ndarray) -> np.ndarray:
    return np.moveaxis(x, 1, -1)


def move_channels_first(x: jax.Array) -> np.ndarray:
    return np.moveaxis(np.asarray(x), -1, 1)


def run_conv4d(case: Case) -> Arrays:
    settings = case.settings
    kernel_size, stride = settings["kernel_size"][0], settings["stride"][-1]
    supported = {
        "kernel_size": [kernel_size] * 4,
        "stride": [1, 1, stride, stride],
        "padding": [kernel_size // 2] * 4,
    }
    if kernel_size % 2 == 0 or any(settings[key] != value for key, value in supported.items()):
        raise InputError(
            f"{case.path} has a convolution that HSNet does not use. Use one odd kernel size k, "
            "the stride (1, 1, s, s) and the padding k // 2."
        )
    arguments = settings["in_channels"], settings["out_channels"], kernel_size, stride
    layer = nnx.eval_shape(lambda: CenterPivotConv4d(*arguments, rngs=nnx.Rngs(0)))
    layer = load_tensors(layer, case.generate_weights(), case.path)
    y = jax.jit(CenterPivotConv4d.__call__)(layer, move_channels_last(case.inputs["x"]))
    return {"y": move_channels_first(y)}


def run_resize(case: Case) -> Arrays:
    outputs = {}
    for operation in case.settings["operations"]:
        check_choice(f"A mode in {case.path}", operation["mode"], ("bilinear", "nearest"))
        method: ResizeMethod = "nearest"
        if operation["mode"] == "bilinear":
            method = "align_corners" if operation["align_corners"] else "half_pixel"
        x = move_channels_last(case.inputs[operation["input"]])
        y = jax.jit(resize, static_argnums=(1, 2))(x, tuple(operation["size"]), method)
        outputs[operation["output"]] = move_channels_first(y)
    return outputs


def run_vote(case: Case) -> Arrays:
    logits = case.inputs["logits"]
    identity = create_aligned_matrices(logits.shape[-2:], logits.shape[-2:])
    return {"mask": np.array([vote(list(shots), *identity) for shots in logits])}


def run_metrics(case: Case) -> Arrays:
    tolerance = case.settings.get("bound_th", BOUNDARY_TOLERANCE)
    class_ids = case.inputs["class_id"].tolist()
    class_totals = {i: ScoreTotals() for i in class_ids}
    pair_totals = [ScoreTotals() for _ in class_ids]
    for index, class_id in enumerate(class_ids):
        masks = case.inputs["truth"][index] > 0, case.inputs["prediction"][index] > 0
        for totals in (pair_totals[index], class_totals[class_id]):
            totals.add_frame(*masks, boundary_tolerance=tolerance)
    overall = compute_overall_scores(list(class_totals.values()))
    return {
        "j": np.array([totals.j_sum for totals in pair_totals]),
        "f": np.array([totals.f_sum for totals in pair_totals]),
        "intersection": rearrange([totals.intersection for totals in pair_totals], "n c -> c n"),
        "union": rearrange([totals.union for totals in pair_totals], "n c -> c n"),
        "miou": np.array(overall["pooled_miou"]),
        "fb_iou": np.array(overall["fb_iou"]),
    }
