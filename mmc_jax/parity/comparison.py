"""Checking the product's outputs against a case's stored ones."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mmc_jax.errors import InputError, check_choice
from mmc_jax.files import report_malformed_file
from mmc_jax.parity import foundation_models, hsnet, operations, referring, x3d
from mmc_jax.parity.cases import CASE_DESCRIPTION, Arrays, Case
from mmc_jax.weights.any_model import AnyStoredModel
from mmc_jax.weights.model_directory import StoredModel

# Each returns every output of its kind, in forward order and in PyTorch's layout.
MODEL_RUNNERS: dict[str, Callable[[Case, Any], Arrays]] = {
    "hsnet": hsnet.run_forward,
    "hsnet_grad": hsnet.run_gradients,
    "mutr": referring.run_network,
    "soc": referring.run_network,
}
OPERATION_RUNNERS: dict[str, Callable[[Case], Arrays]] = {
    "conv4d": operations.run_conv4d,
    "deformable_attention": referring.run_deformable_attention,
    "mutr_loss": referring.run_loss,
    "soc_loss": referring.run_loss,
    "dinov2": foundation_models.run_dinov2,
    "metrics": operations.run_metrics,
    "resize": operations.run_resize,
    "sam2": foundation_models.run_sam2,
    "vote": operations.run_vote,
    "x3d": x3d.run_x3d,
}
# Not an output: it marks the pixels of `mask` where no shot's logits are tied within tolerance.
DECIDED = "decided"


class OutputCheck(NamedTuple):
    name: str
    passed: bool
    detail: str


def compare_case(case: Case, model: AnyStoredModel | None = None) -> list[OutputCheck]:
    """Returns one check per stored output. `model`'s weights replace the case's."""
    check_choice(f"The kind of {case.path}", case.kind, sorted(MODEL_RUNNERS | OPERATION_RUNNERS))
    names = [name for name in case.expected if name != DECIDED]
    if not names:
        raise InputError(f"{case.path} has no outputs to check. Store at least one output/NAME.")
    if model is not None and case.kind not in MODEL_RUNNERS:
        raise InputError(
            f"{case.path} is a {case.kind} case, which takes no model directory. Omit --model."
        )
    if model is not None and isinstance(model, StoredModel) != case.kind.startswith("hsnet"):
        raise InputError(
            f"{model.source} is no model of the kind {case.kind}. Pass a matching --model."
        )
    with report_malformed_file(case.path, CASE_DESCRIPTION):
        if case.kind in MODEL_RUNNERS:
            actual = MODEL_RUNNERS[case.kind](case, model)
        else:
            actual = OPERATION_RUNNERS[case.kind](case)
        checks = [_check_output(case, name, x) for name, x in actual.items() if name in names]
    detail = f"not checked: a {case.kind} case has no such output"
    return checks + [OutputCheck(name, False, detail) for name in names if name not in actual]


def _check_output(case: Case, name: str, actual: np.ndarray) -> OutputCheck:
    expected = case.expected[name]
    if sliced := case.settings.get("slices", {}).get(name):
        if list(actual.shape) != sliced["shape"]:
            return OutputCheck(name, False, f"shape {actual.shape}, expected {sliced['shape']}")
        actual = actual[tuple(slice(None, None, step) for step in sliced["step"])]
    elif steps := case.settings.get("strides", {}).get(name):
        actual = actual[tuple(slice(None, None, step) for step in steps)]
    if actual.shape != expected.shape:
        return OutputCheck(name, False, f"shape {actual.shape}, expected {expected.shape}")
    if name == "mask" and DECIDED in case.expected:
        is_decided = case.expected[DECIDED] > 0
        actual, expected = actual[is_decided], expected[is_decided]
    if not expected.size:
        return OutputCheck(name, False, "not checked: it has no values to compare")

    if expected.dtype.kind != "f":
        mismatch_count = np.count_nonzero(actual != expected)
        return OutputCheck(name, not mismatch_count, f"{mismatch_count} of {expected.size} differ")
    errors = np.abs(actual.astype(np.float64) - expected)
    limits = case.atol + case.rtol * np.abs(expected)
    with np.errstate(invalid="ignore"):
        share = np.max(errors / np.maximum(limits, 1e-30))
    passed = bool((np.isfinite(errors) & (errors <= limits)).all())
    return OutputCheck(name, passed, f"max error {errors.max():.1e}, {share:.2g} of tolerance")
