"""Runners for DINOv2 and SAM 2.1 cases. A case without weights uses the published ones."""

import jax
import numpy as np

from mmc_jax.models.dinov2 import Dinov2
from mmc_jax.models.sam2.hiera import Hiera
from mmc_jax.models.sam2.memory import Memory, create_memory
from mmc_jax.models.sam2.model import Prediction, Sam2
from mmc_jax.models.sam2.prompt_encoder import Points
from mmc_jax.parity.cases import Arrays, Case
from mmc_jax.parity.operations import move_channels_first, move_channels_last
from mmc_jax.weights.foundation_models import DINOV2, SAM2

_encode_image = jax.jit(Sam2.encode_image)
_predict_from_memory = jax.jit(Sam2.predict_from_memory)


def run_dinov2(case: Case) -> Arrays:
    model = DINOV2.load(case.settings["size"], case.generate_weights() or None, case.path)
    *layers, output = jax.jit(Dinov2.__call__)(model, move_channels_last(case.inputs["images"]))
    return {f"layer_{i}": np.asarray(x) for i, x in enumerate(layers)} | {
        "output": np.asarray(output)
    }


def run_sam2(case: Case) -> Arrays:
    model = SAM2.load(case.settings["size"], case.generate_weights() or None, case.path)
    frames = move_channels_last(case.inputs["frames"])[:, None]
    outputs = {}
    if any(name.startswith("layer_") for name in case.expected):
        layers = jax.jit(Hiera.__call__)(model.image_encoder.trunk, frames[0])
        outputs = {f"layer_{index}": np.asarray(x) for index, x in enumerate(layers)}
    features = _encode_image(model, frames[0])
    outputs |= {name: move_channels_first(x) for name, x in features._asdict().items()}
    if "prompt_frames" not in case.settings:
        return outputs

    predictions = _track(model, frames, case)
    logits, scores, (feature_maps, pointers) = jax.tree.map(lambda *x: np.stack(x), *predictions)
    return outputs | {
        "object_scores": scores,
        "logits": logits,
        "pointers": pointers,
        "memories": np.moveaxis(feature_maps, -1, 2),
    }


def _track(model: Sam2, frames: np.ndarray, case: Case) -> list[Prediction]:
    """Applies every prompt, then tracks through the other frames. Returns them in time order."""
    predictions = {}
    for index, frame in enumerate(case.settings["prompt_frames"]):
        features = _encode_image(model, frames[frame])
        if "masks" in case.inputs:
            mask = case.inputs["masks"][index] > 0
            predictions[frame] = jax.jit(Sam2.predict_from_mask)(model, features, mask)
        else:
            points = Points(*jax.device_put([case.inputs[n][index] for n in ("points", "labels")]))
            predictions[frame] = jax.jit(Sam2.predict_from_points)(model, features, points)

    object_count, height, width, _ = predictions[frame].entry.feature_map.shape
    map_dtype = case.settings.get("memory_dtype", "bfloat16")
    memory = create_memory(
        object_count,
        (height, width),
        len(predictions),
        map_dtype=map_dtype,
        frame_count=len(frames),
    )
    for frame, prediction in predictions.items():
        memory = jax.jit(Memory.add_prompted_frame)(memory, prediction.entry, frame)
    direction = -1 if case.settings.get("reverse") else 1
    for frame in range(len(frames))[::direction]:
        if frame not in predictions:
            features = _encode_image(model, frames[frame])
            predictions[frame] = _predict_from_memory(model, features, memory, frame, direction)
            memory = jax.jit(Memory.add_tracked_frame)(memory, predictions[frame].entry, frame)
    return [predictions[frame] for frame in range(len(frames))]
