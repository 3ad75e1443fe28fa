"""Seeded videos in MeViS layout, whose three discs look alike. Only a sentence tells them apart."""

from pathlib import Path

import numpy as np
from PIL import Image

from mmc_jax.files import write_json
from mmc_jax.media.run_length import encode_run_lengths

VIDEO_COUNTS = {"train": 750, "valid_u": 40}
FRAME_SIZE = (128, 128)
FRAME_COUNT = 6
DISC_COUNT = 3
STEP_LENGTH = 5  # In pixels per frame.


def render_video(
    seed: list[int],
) -> tuple[np.ndarray, np.ndarray, dict[str, tuple[str, list[int]]]]:
    """Returns frames, masks (disc, time, height, width), and sentences with their discs by name."""
    rng = np.random.default_rng(seed)
    radius, moving = rng.uniform(17, 20), int(rng.integers(DISC_COUNT))
    while True:
        angle = rng.uniform(0, 2 * np.pi)
        tracks = rng.uniform(20, 108, (DISC_COUNT, 1, 2)).repeat(FRAME_COUNT, 1)
        tracks[moving] += STEP_LENGTH * np.outer(
            np.arange(FRAME_COUNT) - FRAME_COUNT // 2, (np.sin(angle), np.cos(angle))
        )
        tracks = tracks[(order := np.argsort(tracks[:, 0, 1]))]
        distances = np.linalg.norm(tracks[:, None] - tracks, axis=-1)[
            np.triu_indices(DISC_COUNT, 1)
        ]
        if distances.min() > 2 * radius + 2 and np.diff(tracks[..., 1], axis=0).min() > 14:
            break
    moving, (y, x) = order.tolist().index(moving), np.ogrid[: FRAME_SIZE[0], : FRAME_SIZE[1]]
    masks = np.hypot(y - tracks[..., 0, None, None], x - tracks[..., 1, None, None]) < radius
    frames = np.where(
        masks.any(axis=0)[..., None], rng.uniform(170, 255, 3), rng.uniform(20, 90, 3)
    )
    sentences = {
        "position_left": ("the leftmost disc", [0]),
        "position_right": ("the rightmost disc", [2]),
        "plural_left": ("the two discs on the left", [0, 1]),
        "plural_right": ("the two discs on the right", [1, 2]),
        "motion_moving": ("the disc that is moving", [moving]),
        "motion_still": (
            "the discs that stay still",
            [i for i in range(DISC_COUNT) if i != moving],
        ),
    }
    return (
        np.clip(frames + rng.normal(0, 3, frames.shape), 0, 255).astype(np.uint8),
        masks,
        sentences,
    )


def write_dataset(
    directory: Path, video_counts: dict[str, int] = VIDEO_COUNTS, zoom: int = 1
) -> None:
    for split_index, (split, video_count) in enumerate(video_counts.items()):
        videos, run_lengths = {}, {}
        for index in range(video_count):
            frames, masks, sentences = render_video([split_index, index])
            frames = frames.repeat(zoom, 1).repeat(zoom, 2)
            masks = masks.repeat(zoom, 2).repeat(zoom, 3)
            name, stems = f"video_{index:04d}", [f"{time:05d}" for time in range(FRAME_COUNT)]
            (frame_directory := directory / split / "JPEGImages" / name).mkdir(parents=True)
            for stem, frame in zip(stems, frames, strict=True):
                Image.fromarray(frame).save(frame_directory / f"{stem}.jpg", quality=90)
            for disc, disc_masks in enumerate(masks):
                run_lengths[DISC_COUNT * index + disc] = [*map(encode_run_lengths, disc_masks)]
            expressions = {
                key: {"exp": text, "anno_id": [DISC_COUNT * index + disc for disc in discs]}
                for key, (text, discs) in sentences.items()
            }
            videos[name] = {"frames": stems, "expressions": expressions}
        write_json(directory / split / "meta_expressions.json", {"videos": videos})
        if split in VIDEO_COUNTS:
            write_json(directory / split / "mask_dict.json", run_lengths)
