"""Runners for MUTR and SOC cases, through the predictor of `segment` and the losses of `train`."""

import dataclasses
from functools import partial
from typing import Any

import jax
import numpy as np
from einops import rearrange

from mmc_jax.errors import InputError
from mmc_jax.layers.deformable import DeformableAttention, sample_levels
from mmc_jax.layers.initializers import create_abstract_module
from mmc_jax.models.referring.architecture import ReferringArchitecture
from mmc_jax.models.referring.extent import Extent
from mmc_jax.models.referring.network import Predictions, ReferringNetwork
from mmc_jax.models.referring.transformer import flatten_levels
from mmc_jax.parity.cases import Arrays, Case
from mmc_jax.parity.operations import move_channels_first, move_channels_last
from mmc_jax.tasks.referring_loss import LossWeights, Target, compute_clip_loss, count_frames
from mmc_jax.tasks.referring_predictor import ReferringPredictor
from mmc_jax.weights.referring_model import StoredReferringModel, adapt_checkpoint, build_network
from mmc_jax.weights.torch_layout import load_tensors

# Each loss term's output name, loss weight and matching weight, in the reference code.
LOSS_NAMES = {
    "mutr": {
        "class": ("loss_ce", "cls_loss_coef", "set_cost_class"),
        "box": ("loss_bbox", "bbox_loss_coef", "set_cost_bbox"),
        "giou": ("loss_giou", "giou_loss_coef", "set_cost_giou"),
        "mask": ("loss_mask", "mask_loss_coef", "set_cost_mask"),
        "dice": ("loss_dice", "dice_loss_coef", "set_cost_dice"),
    },
    "soc": {
        "class": ("loss_cls", "class_loss_coef", "set_cost_cls"),
        "box": ("loss_bbox", "box_loss_coef", "set_costs_box"),
        "giou": ("loss_giou", "giou_coef", "set_costs_giou"),
        "mask": ("loss_sigmoid_focal", "sigmoid_focal_loss_coef", ""),
        "dice": ("loss_dice", "dice_loss_coef", "set_cost_dice"),
        "contrast": ("loss_con", "con_loss_coef", ""),
    },
}
_SETTING_FIELDS = {
    "hidden_dim": "channels",
    "d_model": "channels",
    "nheads": "head_count",
    "dim_feedforward": "hidden_channels",
    "enc_layers": "encoder_layers",
    "dec_layers": "decoder_layers",
    "num_queries": "query_count",
}


def run_deformable_attention(case: Case) -> Arrays:
    settings, inputs = case.settings, case.inputs
    sizes = [(height, width) for height, width in settings["spatial_shapes"]]
    shape = (settings[key] for key in ("d_model", "n_heads", "n_levels", "n_points"))
    layer = create_abstract_module(lambda rngs: DeformableAttention(*shape, rngs=rngs))
    layer = load_tensors(layer, case.generate_weights(), case.path, ())

    @jax.jit
    def run(layer: DeformableAttention, x: dict[str, jax.Array]) -> list[jax.Array]:
        outputs = [sample_levels(x["core_value"], sizes, x["core_locations"], x["core_weights"])]
        for references in (x["reference_points"], x["reference_boxes"]):
            outputs += layer.locate_samples(x["query"], references, sizes)
            outputs.append(
                layer(x["query"], references, x["input_flatten"], sizes, x["padding_mask"] == 0)
            )
        return outputs

    names = ["core"]
    for kind in ("points", "boxes"):
        names += f"locations_{kind}", "attention_weights", f"from_{kind}"
    return dict(zip(names, map(np.asarray, run(layer, inputs)), strict=True))


def run_network(case: Case, stored: StoredReferringModel | None) -> Arrays:
    model = _build_model(case, stored)
    frames = move_channels_last(case.inputs["frames"])
    token_ids = np.array(case.settings["token_ids"], np.int32)
    predictor = ReferringPredictor(model, normalize=lambda x: x)
    clip, text = predictor.encode_clip(list(frames)), predictor.encode_text(token_ids.tolist())
    found = predictor.find_objects(clip, text)
    objects = jax.tree.map(lambda *x: np.concatenate(x), *found.objects)
    masks = np.concatenate(
        predictor.predict_masks(clip, text, found, range(model.architecture.query_count))
    )
    boxes = model.predict_boxes(objects, 0, jax.numpy.concatenate(found.head_inputs))

    outputs: Arrays = {}
    if any(not name.startswith("pred_") for name in case.expected):
        outputs = _collect_intermediates(model, frames, token_ids, clip.extent)
    outputs |= {
        "decoder_states": objects.states.swapaxes(0, 1),
        "initial_references": np.asarray(jax.nn.sigmoid(objects.anchors[:, 0, :, :2])),
        "decoder_references": objects.boxes.swapaxes(0, 1),
    }
    # MUTR puts the batch axis first, and SOC second.
    class_name, axis = ("pred_logits", 0) if case.kind == "mutr" else ("pred_cls", 1)
    predictions = {class_name: found.class_logits, "pred_boxes": boxes, "pred_masks": masks}
    return outputs | {name: np.expand_dims(x, axis) for name, x in predictions.items()}


def run_loss(case: Case) -> Arrays:
    variant, inputs = case.kind.removesuffix("_loss"), case.inputs
    names, is_soc = LOSS_NAMES[variant], variant == "soc"
    class_logits, boxes, masks = (
        rearrange(inputs[name], "l t b ... -> b l t ..." if is_soc else "l b t ... -> b l t ...")
        for name in ("pred_cls" if is_soc else "pred_logits", "pred_boxes", "pred_masks")
    )
    truth, true_boxes, is_valid = (
        inputs[f"target_{name}"].swapaxes(0, int(is_soc)) for name in ("masks", "boxes", "valid")
    )
    if not is_soc:
        truth = np.pad(truth, [(0, 0), (0, 0), *((0, -length % 32) for length in truth.shape[2:])])
    clip_queries = inputs["pred_logit"].swapaxes(0, 1) if is_soc else boxes[:, :, 0]
    arrays = class_logits, boxes, masks, clip_queries, inputs.get("text_sentence_feature")
    predictions = Predictions(*jax.device_put(arrays))
    weights = LossWeights(
        {term: case.settings[x[2]] for term, x in names.items() if x[2]},
        {term: case.settings[x[1]] for term, x in names.items()},
    )
    target = Target(*jax.device_put([np.float32(truth), true_boxes, is_valid > 0]))
    compute = jax.jit(jax.vmap(partial(compute_clip_loss, variant, weights=weights)))
    terms, costs, matches = jax.device_get(compute(predictions, target))
    terms = {
        name: x.sum(axis=0) / int(count_frames(variant, target.is_valid))
        for name, x in terms.items()
    }

    outputs = {"matching_cost": costs.swapaxes(0, 1), "matched_query": matches.T}
    for term, values in terms.items():
        outputs |= {f"{names[term][0]}_{layer}": x for layer, x in enumerate(values[:-1])}
        outputs[names[term][0]] = values[-1]
    return outputs | {"total": np.sum([weights.loss[term] * x for term, x in terms.items()])}


def _build_model(case: Case, stored: StoredReferringModel | None) -> ReferringNetwork:
    backbone = case.settings["backbone"].replace("-", "_").removesuffix("_p4w7")
    if stored is not None:
        actual = stored.config.architecture
        if (actual.variant, actual.backbone) != (case.kind, backbone):
            raise InputError(
                f"{stored.source} is {actual.variant} with {actual.backbone}, but {case.path} "
                f"needs {case.kind} with {backbone}. Pass a matching --model."
            )
        return stored.build_model()
    settings = case.settings | case.settings.get("DeformTransformer", {})
    fields = {field: settings[key] for key, field in _SETTING_FIELDS.items() if key in settings}
    architecture = dataclasses.replace(ReferringArchitecture(case.kind, backbone), **fields)
    tensors, architecture = adapt_checkpoint(case.generate_weights(), architecture)
    return build_network(architecture, tensors, case.path)


def _collect_intermediates(
    model: ReferringNetwork, frames: np.ndarray, token_ids: np.ndarray, extent: Extent
) -> Arrays:
    names: list[str] = []

    @jax.jit
    def collect(model: ReferringNetwork, frames: Any, token_ids: Any) -> list[Any]:
        text, (levels, fine) = model.encode_text(token_ids), model.encode_frames(frames)
        first_query = model.create_first_query(levels, text, extent)
        fused = model.fuse_levels(levels, text)
        memory, objects = model.transformer(fused, extent, first_query, None)
        maps = model.mix_pixels([fine, model.adapt_maps(memory[:3], 1)], extent, None)
        clip_queries = model.relate_frames(objects.states[:, -1], text, False, None)
        sentence = first_query if text.sentence is None else text.sentence
        description = model.describe_clip(levels, text, extent)
        outputs = {f"backbone_{index}": x for index, x in enumerate(model.backbone(frames))} | {
            "text_hidden": model.text_encoder(token_ids, text.is_valid, None),
            "text_features": text.words,
            "sentence_feature": sentence,
            "text_sentence_feature": (sentence if description is None else description)[None],
            "encoder_input": flatten_levels(fused),
            "encoder_memory": flatten_levels(memory),
            "temporal_output": clip_queries,
            "pred_logit": clip_queries[None],
            "mask_features": model.pixel_decoder.output(
                model.pixel_decoder(maps, text, extent, None)
            ),
        }
        names[:] = outputs
        return list(outputs.values())

    arrays = collect(model, frames, token_ids)
    return {
        name: move_channels_first(x) if x.ndim == 4 else np.asarray(x)
        for name, x in zip(names, arrays, strict=True)
    }
