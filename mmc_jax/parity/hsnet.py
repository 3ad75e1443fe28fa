"""Runners for HSNet cases, through the predictor of `segment` and the gradients of `train`."""

import dataclasses
from functools import partial

import jax
import numpy as np
from einops import rearrange

from mmc_jax.errors import InputError
from mmc_jax.layers.resize import create_aligned_matrices, resize_planes
from mmc_jax.models.architecture import Architecture
from mmc_jax.models.fewshot import FewShotModel
from mmc_jax.models.hypercorrelation import Pyramid, Support, correlate_level
from mmc_jax.models.squeeze import SqueezeOutput, average_support_axes
from mmc_jax.parity.cases import Arrays, Case
from mmc_jax.parity.operations import move_channels_first, move_channels_last
from mmc_jax.tasks.fewshot import FewShotTask
from mmc_jax.tasks.fewshot_predictor import FewShotPredictor
from mmc_jax.tasks.preprocessing import Preprocessing
from mmc_jax.tasks.voting import vote
from mmc_jax.training.step import compute_gradients, split_model
from mmc_jax.weights.backbone_weights import download_backbone, remove_classifier
from mmc_jax.weights.model_directory import StoredModel, create_abstract_model
from mmc_jax.weights.torch_layout import export_tensors, load_tensors

UPSTREAM_LEVELS = ("4", "3", "2")  # HSNet numbers the levels by ResNet stage.


def run_forward(case: Case, stored: StoredModel | None) -> Arrays:
    model = _build_model(case, stored)
    queries, support_images, support_masks = _get_inputs(case, model)
    predictor = FewShotPredictor(model, _get_preprocessing(queries))
    # With use_original_imgsize, HSNet returns the head's logits and resizes them only to vote.
    keeps_head_size = case.settings.get("use_original_imgsize", False)
    mask_size = queries.shape[1:3]
    if keeps_head_size and "mask" in case.expected:
        sliced = case.settings.get("slices", {}).get("mask", {})
        mask_size = tuple(sliced.get("shape", case.expected["mask"].shape)[-2:])

    examples = []
    for query, images, masks in zip(queries, support_images, support_masks, strict=True):
        supports = [predictor.encode_support(x, [m])[0] for x, m in zip(images, masks, strict=True)]
        [([logits], _)] = predictor.predict_logits([(query, None)], [supports])
        outputs = _collect_intermediates(model, predictor, query, supports[0])
        outputs["decoder_logits"] = np.asarray(logits[0])[None]
        matrices = predictor.get_output_matrices(logits[0].shape[-2:], mask_size)
        stacked = jax.numpy.stack(logits)[None]
        if not keeps_head_size:
            stacked = resize_planes(
                stacked, *create_aligned_matrices(stacked.shape[-2:], mask_size)
            )
        outputs["logits"] = np.asarray(stacked)
        outputs["mask"] = np.asarray(vote(logits, *matrices))[None]
        examples.append(outputs)
    names = [name for name in examples[0] if name in case.expected]
    return {name: np.concatenate([example[name] for example in examples]) for name in names}


def run_gradients(case: Case, stored: StoredModel | None) -> Arrays:
    model = _build_model(case, stored)
    queries, support_images, support_masks = _get_inputs(case, model)
    batch = {
        "query_images": queries[:, None],
        "query_masks": case.inputs["query_mask"][:, None],
        "support_images": support_images,
        "support_masks": support_masks,
    }
    task = FewShotTask(_get_preprocessing(queries))
    structure, params, frozen = split_model(model, task)
    compute = jax.jit(partial(compute_gradients, task, structure))
    gradients, outputs = compute(
        params, frozen, batch, jax.random.split(jax.random.key(0), len(queries))
    )
    tensors = export_tensors(gradients)
    # NNX sorts variables by name, which puts the head first.
    names = sorted(tensors, key=lambda name: ".decoder" in name)
    return {"loss": np.asarray(outputs.metrics["loss"])} | {f"grad/{n}": tensors[n] for n in names}


def _build_model(case: Case, stored: StoredModel | None) -> FewShotModel:
    architecture = Architecture("baseline", case.settings["backbone"], square_upsampling=True)
    if stored is not None:
        actual = stored.config.architecture
        if (actual.variant, actual.backbone) != ("baseline", architecture.backbone):
            raise InputError(
                f"{stored.source} is {actual.variant} with {actual.backbone}, but {case.path} "
                f"needs baseline with {architecture.backbone}. Pass a matching --model."
            )
        architecture = dataclasses.replace(actual, square_upsampling=True)
        return _load_hsnet(architecture, stored.tensors, stored.source)

    tensors = remove_classifier(case.generate_weights())
    if not tensors:
        raise InputError(f"{case.path} lists no weights. Pass the converted checkpoint as --model.")
    if pretrained := case.settings.get("pretrained_backbone"):
        tensors |= download_backbone(pretrained["repo"], pretrained["sha256"], pretrained["file"])[
            0
        ]
    return _load_hsnet(architecture, tensors, case.path)


def _load_hsnet(architecture: Architecture, tensors: Arrays, source: object) -> FewShotModel:
    model = create_abstract_model(architecture)
    assert isinstance(model, FewShotModel)
    return load_tensors(model, tensors, source)


def _get_inputs(case: Case, model: FewShotModel) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    queries = move_channels_last(case.inputs["query_img"]).astype(np.float32)
    supports = rearrange(case.inputs["support_imgs"], "b k c h w -> b k h w c").astype(np.float32)
    model.check_image_size(queries.shape[1:3])
    return queries, supports, case.inputs["support_masks"]


def _get_preprocessing(images: np.ndarray) -> Preprocessing:
    """A case's images are already normalised, so this normalisation is the identity."""
    return Preprocessing(images.shape[1:3], "stretch", mean=(0.0,) * 3, std=(1 / 255,) * 3)


def _collect_intermediates(
    model: FewShotModel, predictor: FewShotPredictor, query: np.ndarray, support: Support
) -> Arrays:
    features = predictor.encode_canvas(query)
    correlations = _correlate_levels(features, support)
    squeezed = _run_squeeze(model, features, support)
    taps = [tap.values for level in reversed(features) for tap in level]
    outputs = {f"query_feat_{index}": tap for index, tap in enumerate(taps)}
    for prefix, values in (("corr", correlations), ("squeezed", squeezed.encoded)):
        outputs |= {f"{prefix}_{n}": x for n, x in zip(UPSTREAM_LEVELS, values, strict=True)}
    outputs |= {
        "mixed_43": squeezed.mixed[1],
        "mixed_432": squeezed.mixed[2],
        "encoded": average_support_axes(squeezed.mixed[2]),
    }
    return {name: move_channels_first(x) for name, x in outputs.items()}


@jax.jit
def _correlate_levels(features: Pyramid, support: Support) -> list[jax.Array]:
    levels = zip(_add_time_axis(features), *support, strict=True)
    return [correlate_level(*level)[0].swapaxes(-1, -2) for level in levels]


@jax.jit
def _run_squeeze(model: FewShotModel, features: Pyramid, support: Support) -> SqueezeOutput:
    return model.squeeze_correlations(_add_time_axis(features), support)


def _add_time_axis(features: Pyramid) -> Pyramid:
    return jax.tree.map(lambda x: x[None], features)
