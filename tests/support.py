"""Builders of test inputs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from mmc_jax.cli.config_files import load_config
from mmc_jax.cli.fewshot.settings import get_architecture, get_preprocessing
from mmc_jax.tasks.catalog import Catalog
from mmc_jax.weights.backbone_weights import load_backbone
from mmc_jax.weights.model_config import ModelConfig, TrainingRecord
from mmc_jax.weights.model_directory import StoredModel, create_abstract_model
from mmc_jax.weights.torch_layout import get_tensor_shapes

ROOT = Path(__file__).parent.parent


def mark_slow(values, slow_values):
    return [pytest.param(x, marks=[pytest.mark.slow] * (x in slow_values)) for x in values]


def run_python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(
        command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def create_random_tensors(shapes, seed=0):
    """Returns tensors under which the logits vary in sign across an image."""
    rng = np.random.default_rng(seed)
    tensors = {}
    for name, shape in shapes.items():
        if len(shape) > 1:
            values = rng.normal(size=shape) / np.sqrt(np.prod(shape[1:]))
            values -= values.mean(axis=1, keepdims=True)
        else:
            values = (
                rng.uniform(0.5, 1.5, shape) if "bias" not in name else rng.normal(0, 0.01, shape)
            )
        tensors[name] = values.astype(np.float32)
    return tensors


def create_stored_model(variant):
    config = load_config(f"quickstart:{variant}", {})
    architecture = get_architecture(config)
    shapes = get_tensor_shapes(create_abstract_model(architecture))
    backbone, origin = load_backbone(architecture.backbone, "random", shapes, seed=0)
    training = TrainingRecord(1, "untrained")
    model_config = ModelConfig(architecture, get_preprocessing(config), origin, training)
    return StoredModel(model_config, create_random_tensors(shapes) | backbone, "the test model")


def create_catalog(video_lengths_by_class):
    """Each video shows one class in all of its frames."""
    videos = [(i, length) for i, lengths in video_lengths_by_class.items() for length in lengths]
    frame_videos = np.repeat(np.arange(len(videos)), [length for _, length in videos])
    return Catalog(
        "test",
        "fingerprint",
        {class_id: f"class_{class_id}" for class_id in video_lengths_by_class},
        np.array([f"video_{index}" for index in range(len(videos))]),
        np.full((len(videos), 2), 32),
        frame_videos,
        np.array([f"{time:05d}" for _, length in videos for time in range(length)]),
        np.array([(frame, videos[video][0], 10) for frame, video in enumerate(frame_videos)]),
    )


def create_disc(size=(60, 80), center=(30, 40), radius=18):
    y, x = np.ogrid[: size[0], : size[1]]
    return (y - center[0]) ** 2 + (x - center[1]) ** 2 <= radius**2


def save_image(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def edit_json(path, edit):
    content = json.loads(path.read_text())
    edit(content)
    path.write_text(json.dumps(content))


def read_tree(directory):
    """Returns the bytes of every file under `directory`."""
    paths = [path for path in sorted(directory.rglob("*")) if path.is_file()]
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}


def read_png(path):
    with Image.open(path) as image:
        return np.asarray(image)


def read_json(path):
    return json.loads(path.read_text())


def write_video(path, frames, codec="libx264", configure=lambda stream: None):
    """Writes arrays or PyAV frames at 10 per second."""
    options = {"movflags": "+faststart"} if path.suffix == ".mp4" else {}
    frames = [av.VideoFrame.from_ndarray(x) if isinstance(x, np.ndarray) else x for x in frames]
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, 10)
        stream.codec_context.height, stream.codec_context.width = frames[0].height, frames[0].width
        configure(stream)
        for frame in [*frames, None]:
            container.mux(stream.encode(frame))
