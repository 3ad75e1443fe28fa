"""The `frames` command."""

from argparse import Namespace

from PIL import Image

from mmc_jax.files import stage_outputs
from mmc_jax.media.video import Video


def run(arguments: Namespace) -> None:
    video = Video(arguments.video)
    frames = {f"{frame.name}.png": frame for frame in map(video.read_frame_at, arguments.at)}
    with stage_outputs(arguments.output, list(frames), overwrite=arguments.overwrite) as staging:
        for name, frame in frames.items():
            Image.fromarray(frame.pixels).save(staging / name, compress_level=3)
    for name, frame in frames.items():
        print(f"Wrote {arguments.output / name}, the frame at {float(frame.time):.3f} s.")
