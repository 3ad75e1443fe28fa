"""Seeded clips in A2D's layout. Each shows two striped, rolling balls of different classes.

A class is either a speed of rolling or a colour, and the other property is no cue.
"""

import colorsys
from pathlib import Path

import av
import h5py
import numpy as np
from scipy import ndimage

from mmc_jax.data_pipelines.a2d import CLASS_NAMES

LABELS = list(CLASS_NAMES)[:16]
VIDEO_COUNT = 192
FRAME_SIZE = (96, 128)
FRAME_COUNT = 12
ANNOTATED_INDICES = (0, 2, 4)
STRIPE_PERIOD = 14  # In pixels.
MAX_STRIPE_SPEED = 6  # In pixels per frame.


def render_clip(seed: int, class_index: int, cue: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns RGB frames and their labels. `cue` is "motion" or "looks"."""
    rng, class_count = np.random.default_rng([seed, class_index]), len(LABELS)
    other_index = (class_index + int(rng.integers(5, class_count - 4))) % class_count
    y, x = np.mgrid[: FRAME_SIZE[0], : FRAME_SIZE[1]]
    background = ndimage.zoom(rng.uniform(70, 130, (3, 4)), 32, order=1)
    frames = np.full((FRAME_COUNT, *FRAME_SIZE, 3), background[..., None])
    labels = np.zeros((FRAME_COUNT, *FRAME_SIZE), np.uint8)
    for side, index in enumerate(rng.permutation([class_index, other_index])):
        share = (index + 0.5) / class_count
        speed = MAX_STRIPE_SPEED * (share if cue == "motion" else rng.uniform())
        color = colorsys.hsv_to_rgb(share if cue == "looks" else 0.1, 0.9, 1)
        start = rng.uniform((26, 28), (70, 36)) + np.array([0, 64 * side])
        radius, velocity, phase = rng.uniform(18, 24), rng.uniform(-0.5, 0.5, 2), rng.uniform()
        for time in range(FRAME_COUNT):
            center_y, center_x = start + time * velocity
            is_inside = np.hypot(y - center_y, x - center_x) < radius
            stripes = np.sin(2 * np.pi * (phase + (x - speed * time) / STRIPE_PERIOD))
            frames[time, is_inside] = (140 + 110 * stripes[is_inside, None]) * color
            labels[time, is_inside] = LABELS[index]
    return frames.astype(np.uint8), labels


def write_dataset(directory: Path, cue: str, video_count: int = VIDEO_COUNT, zoom: int = 1) -> None:
    """Every third round of classes is for testing."""
    rows = []
    for index in range(video_count):
        name, (turn, class_index) = f"clip_{index:03d}", divmod(index, len(LABELS))
        frames, labels = (
            x.repeat(zoom, 1).repeat(zoom, 2) for x in render_clip(index, class_index, cue)
        )
        write_video(directory, name, frames, {i: labels[i] for i in ANNOTATED_INDICES})
        rows.append(f"{name},{LABELS[class_index]},,,,,,,{int(turn % 3 == 2)}\n")
    (directory / "videoset.csv").write_text("".join(rows))


def write_video(root: Path, name: str, frames: np.ndarray, labels: dict[int, np.ndarray]) -> None:
    """Writes one clip, and the label maps of its zero-based frames."""
    annotation_directory = root / "Annotations" / "mat" / name
    for directory in (root / "clips320H", annotation_directory):
        directory.mkdir(parents=True, exist_ok=True)
    with av.open(str(root / "clips320H" / f"{name}.mp4"), "w") as container:
        stream = container.add_stream("libx264", 24, options={"crf": "14", "preset": "veryfast"})
        stream.codec_context.height, stream.codec_context.width = frames.shape[1:3]
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode(None))
    for index, label_map in labels.items():
        with h5py.File(annotation_directory / f"{index + 1:05d}.mat", "w") as file:
            file.create_dataset("reS_id", data=label_map.T, compression="gzip")
