"""Seeded videos of moving shapes, whose class is their colour.

Every video shows two objects of different classes, so only the supports say which is the target.
"""

import argparse
import colorsys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mmc_jax.files import write_json
from mmc_jax.media.masks import write_mask

CLASS_COUNT = 16
VIDEO_COUNT = 96
FRAME_COUNT = 8
FRAME_SIZE = (96, 128)
MIN_HUE_DISTANCE = 4  # Between the classes of one video, in class ids.


def render_video(
    seed: int, class_id: int, frame_count: int
) -> Iterator[tuple[np.ndarray, dict[int, np.ndarray]]]:
    """Yields RGB frames and their masks by class id: `class_id` and one other class."""
    rng = np.random.default_rng([seed, class_id])
    hue_offset = int(rng.integers(MIN_HUE_DISTANCE, CLASS_COUNT - MIN_HUE_DISTANCE + 1))
    class_ids = rng.permutation([class_id, (class_id - 1 + hue_offset) % CLASS_COUNT + 1]).tolist()
    colors = [
        colorsys.hsv_to_rgb((i - 1) / CLASS_COUNT, *rng.uniform((0.8, 200), (1, 255)))
        for i in class_ids
    ]
    coarse_background = rng.uniform(70, 150, (4, 5, 1)) + rng.uniform(-12, 12, (4, 5, 3))
    background = Image.fromarray(coarse_background.astype(np.uint8)).resize(FRAME_SIZE[::-1])
    radii = rng.uniform(16, 26, (2, 2))
    exponents = rng.uniform(1.5, 4, 2)  # 2 is an ellipse, and larger values approach a rectangle.
    phases, speeds = rng.uniform(0, 2 * np.pi, (2, 2)), rng.uniform(0.1, 0.3, (2, 2))
    y, x = np.ogrid[: FRAME_SIZE[0], : FRAME_SIZE[1]]

    for time in range(frame_count):
        image = np.asarray(background, np.float64)
        masks: dict[int, np.ndarray] = {}
        for index, shape_class_id in enumerate(class_ids):
            # Each object oscillates in its own half of the frame; they overlap only slightly.
            offset = np.sin(phases[index] + speeds[index] * time) * (22, 12)
            center_y, center_x = offset + np.multiply(FRAME_SIZE, (0.5, 0.25 + 0.5 * index))
            distances = abs(y - center_y) / radii[index, 0], abs(x - center_x) / radii[index, 1]
            is_inside = distances[0] ** exponents[index] + distances[1] ** exponents[index] < 1
            image[is_inside] = colors[index]
            masks = {i: mask & ~is_inside for i, mask in masks.items()}
            masks[shape_class_id] = is_inside
        yield np.clip(image + rng.normal(0, 4, image.shape), 0, 255).astype(np.uint8), masks


def write_dataset(
    directory: Path, video_count: int = VIDEO_COUNT, frame_size: tuple[int, int] = FRAME_SIZE
) -> None:
    """Writes a dataset in YouTube-VIS layout."""

    def resize(pixels: np.ndarray) -> np.ndarray:
        return np.asarray(Image.fromarray(pixels).resize(frame_size[::-1]))

    videos: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for video_id in range(1, video_count + 1):
        rendered = render_video(video_id, (video_id - 1) % CLASS_COUNT + 1, FRAME_COUNT)
        frames = [
            (resize(image), {i: resize(mask) for i, mask in masks.items()})
            for image, masks in rendered
        ]
        file_names = [f"video_{video_id:03d}/{time:05d}.jpg" for time in range(FRAME_COUNT)]
        for name, (image, _) in zip(file_names, frames, strict=True):
            _write_frame(directory / "JPEGImages" / name, image)
        height, width = frame_size
        videos.append({"id": video_id, "height": height, "width": width, "file_names": file_names})
        for class_id in frames[0][1]:
            segmentations = [_encode_run_lengths(masks[class_id]) for _, masks in frames]
            annotations.append(
                {"video_id": video_id, "category_id": class_id, "segmentations": segmentations}
            )
    categories = [
        {"id": index + 1, "name": f"hue_{round(360 * index / CLASS_COUNT):03d}"}
        for index in range(CLASS_COUNT)
    ]
    content = {"videos": videos, "annotations": annotations, "categories": categories}
    write_json(directory / "train.json", content)


def write_example(directory: Path, class_id: int = 9, frame_count: int = 40) -> None:
    """Writes `video/`, `support/` and `truth/` for `segment`. None of it is in the dataset."""
    first_seed = VIDEO_COUNT + 1
    for name in ("truth", "support/masks"):
        (directory / name).mkdir(parents=True, exist_ok=True)
    for time, (image, masks) in enumerate(render_video(first_seed, class_id, frame_count)):
        _write_frame(directory / f"video/{time:05d}.jpg", image)
        write_mask(directory / f"truth/{time:05d}.png", masks[class_id])
    for shot in range(1, 4):
        [(image, masks)] = render_video(first_seed + shot, class_id, 1)
        _write_frame(directory / f"support/images/{shot}.jpg", image)
        write_mask(directory / f"support/masks/{shot}.png", masks[class_id])


def _write_frame(path: Path, image: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path, quality=90)


def _encode_run_lengths(mask: np.ndarray) -> dict[str, list[int]]:
    changes = np.flatnonzero(np.diff(mask.ravel(order="F"), prepend=False))
    return {"size": list(mask.shape), "counts": np.diff([0, *changes, mask.size]).tolist()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=write_example.__doc__)
    parser.add_argument("output_directory", type=Path)
    write_example(parser.parse_args().output_directory)
