"""The flags of `segment`."""

import argparse
from functools import partial

from mmc_jax.cli.argument_types import parse_numbers, parse_path, parse_time


def check_segment_arguments(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> None:
    has_prompt = bool(arguments.point or arguments.box)
    if bool(arguments.support) + bool(arguments.text) + has_prompt != 1:
        parser.error("segment needs exactly one of --support, --text, or --point and --box.")
    if not has_prompt and (arguments.exclude or arguments.at is not None):
        parser.error("--exclude and --at need --point or --box.")
    end = arguments.end or float("inf")
    if arguments.at is not None and not arguments.start <= arguments.at < end:
        parser.error(f"--at is {arguments.at} s, which is not from --start to --end.")


def add_segment_arguments(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group("what to segment")
    group.add_argument(
        "--support",
        type=parse_path,
        metavar="PATH",
        help="masks/ and images/, or LabelMe, CVAT or COCO files",
    )
    group.add_argument(
        "--text", action="append", metavar="SENTENCE", help="for a MUTR or SOC --model; may repeat"
    )
    for name, form, help_text in (
        ("--point", "X,Y", "a pixel of the object"),
        ("--exclude", "X,Y", "a pixel that is not the object"),
        ("--box", "X1,Y1,X2,Y2", "around one object"),
    ):
        parse = partial(parse_numbers, form)
        group.add_argument(
            name,
            type=parse,
            action="append",
            default=[],
            metavar=form,
            help=f"{help_text}; may repeat",
        )
    group.add_argument(
        "--at",
        type=parse_time,
        metavar="TIME",
        help="the frame of the points and boxes (default: the first)",
    )

    group = command.add_argument_group("part of the video")
    group.add_argument(
        "--start", type=parse_time, default=0, metavar="TIME", help="seconds or MM:SS"
    )
    group.add_argument("--end", type=parse_time, metavar="TIME", help="seconds or MM:SS")
    group.add_argument("--fps", type=float, help="the most frames per second")

    group = command.add_argument_group("results")
    group.add_argument(
        "--output", type=parse_path, required=True, metavar="OUT", help="a directory"
    )
    group.add_argument(
        "--instances", action="store_true", help="give each member of a class its own id"
    )
    group.add_argument(
        "--cutouts", action="store_true", help="also write the objects as PNG with alpha"
    )

    command.add_argument(
        "--model", default="pretrained", help="a model directory (default: pretrained)"
    )
    command.add_argument(
        "--quality",
        choices=("fast", "default", "accurate"),
        default="default",
        help="of refinement and tracking",
    )
    command.add_argument(
        "--support_source",
        choices=("auto", "own", "other"),
        default="auto",
        help="own: follow the masked objects of this video's frames; other: find their class",
    )
    for name, verb in (("--refine", "sharpen"), ("--track", "track")):
        command.add_argument(
            name,
            action=argparse.BooleanOptionalAction,
            help=f"{verb} the masks with SAM 2.1 (default: the model's setting)",
        )
    command.add_argument(
        "--voting", choices=("peak", "mean"), help="how supports are combined without SAM 2.1"
    )
    command.add_argument(
        "--window_stride",
        type=int,
        default=1,
        metavar="N",
        help="frames that share an actor/action model's motion features (default: 1)",
    )
    command.add_argument(
        "--sampling",
        choices=("continuous", "non_continuous", "none"),
        default="continuous",
        help="how a text model splits the video",
    )
    command.add_argument(
        "--sub_video_length",
        type=int,
        default=30,
        metavar="N",
        help="frames that a text model sees together (default: 30)",
    )
    command.add_argument(
        "--dtype", choices=("float32", "bfloat16"), default="float32", help="of matrix products"
    )
