"""The `segment` command."""

from argparse import Namespace

from mmc_jax.errors import InputError
from mmc_jax.files import check_outputs_absent
from mmc_jax.inference.outputs import OUTPUT_NAMES, write_segmentation
from mmc_jax.inference.segmenter import Segmenter
from mmc_jax.media.video import Video


def run(arguments: Namespace) -> None:
    output_directory = arguments.output
    for path in (arguments.video, arguments.support / "masks"):
        for name in OUTPUT_NAMES:
            if path.resolve().is_relative_to((output_directory / name).resolve()):
                raise InputError(
                    f"Writing {output_directory / name} would replace the input {path}. Choose "
                    "another --output."
                )
    if not arguments.overwrite:
        check_outputs_absent(output_directory, OUTPUT_NAMES)
    video = Video(arguments.video)
    names = ("quality", "support_source", "refine", "track", "voting", "window_stride")
    options = {name: getattr(arguments, name) for name in names}
    segmenter = Segmenter.from_pretrained(arguments.model, dtype=arguments.dtype)
    masks = segmenter.segment_video(video.path, arguments.support, show_progress=True, **options)
    frame_count = write_segmentation(video, masks, output_directory, overwrite=arguments.overwrite)
    mask_directory, overlay_path = (output_directory / name for name in OUTPUT_NAMES)
    print(f"Wrote {frame_count} masks to {mask_directory}, and {overlay_path}.")
