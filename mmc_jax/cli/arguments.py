"""Command-line syntax. This module imports no numerical library, so `--help` is immediate."""

import argparse
from collections.abc import Sequence
from typing import Any

from mmc_jax.cli.argument_types import parse_path, parse_storage_path, parse_time
from mmc_jax.cli.segment_arguments import add_segment_arguments, check_segment_arguments

CLUSTER_FLAGS = ("coordinator", "process_count", "process_index")
OVERRIDE_PREFIX = "--config."
SENTENCE_DATASETS = ("mevis", "ref_youtube_vos", "ref_davis")
BENCHMARK_WORK = ("inference", "tracking", "training", "pipeline", "evaluation")


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    """Returns the arguments. `overrides` maps each KEY of --config.KEY=VALUE to its VALUE."""
    parser = _create_parser()
    remaining, overrides = [], {}
    tokens = iter(argv)
    for token in tokens:
        if not token.startswith(OVERRIDE_PREFIX):
            remaining.append(token)
            continue
        key, separator, inline_value = token.removeprefix(OVERRIDE_PREFIX).partition("=")
        value = inline_value if separator else next(tokens, "--")
        if not separator and value.startswith("--"):
            parser.error(f"{token} has no value. Write {token}=VALUE.")
        overrides[key] = value
    arguments = parser.parse_args(remaining)
    if overrides and not (getattr(arguments, "config", None) or arguments.module == "benchmark"):
        parser.error(f"{OVERRIDE_PREFIX}{next(iter(overrides))} needs a command with --config.")
    _check_cluster_flags(parser, arguments)
    if arguments.module == "segment":
        check_segment_arguments(parser, arguments)
    arguments.overrides = overrides
    return arguments


def _check_cluster_flags(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> None:
    values = [getattr(arguments, name, None) for name in CLUSTER_FLAGS]
    if values == [None] * 3:
        return
    if None in values or not arguments.distributed:
        parser.error(
            "Pass --distributed, --coordinator, --process_count and --process_index together."
        )
    if not 0 <= arguments.process_index < arguments.process_count:
        parser.error(f"--process_index is {arguments.process_index}. Use 0 to --process_count - 1.")


def _create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mmc",
        description="Video segmentation from example masks, points or a sentence.",
        epilog="`mmc COMMAND --help` shows an example.",
    )
    commands = parser.add_subparsers(metavar="COMMAND", required=True)

    def add_command(name: str, module: str, summary: str, example: str) -> argparse.ArgumentParser:
        command = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=f"example:\n  mmc {name} {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        command.set_defaults(module=module)
        return command

    def add_path(
        command: argparse.ArgumentParser,
        name: str,
        help_text: str,
        *,
        bucket: bool = False,
        **options: Any,
    ) -> None:
        command.add_argument(
            name, type=parse_storage_path if bucket else parse_path, help=help_text, **options
        )

    def add_config(command: argparse.ArgumentParser, required: bool = True) -> None:
        command.add_argument(
            "--config",
            required=required,
            metavar="FILE[:VARIANT]",
            help="a config file or a built-in name; --config.KEY=VALUE overrides one setting",
        )

    def add_distributed(command: argparse.ArgumentParser) -> None:
        group = command.add_argument_group("several hosts")
        group.add_argument(
            "--distributed", action="store_true", help="join the cluster's other processes"
        )
        group.add_argument(
            "--coordinator", metavar="HOST:PORT", help="process 0, if JAX cannot detect the cluster"
        )
        group.add_argument("--process_count", type=int, metavar="N", help="with --coordinator")
        group.add_argument("--process_index", type=int, metavar="I", help="with --coordinator")

    def add_video(command: argparse.ArgumentParser) -> None:
        add_path(
            command, "video", "a video file, a directory of frames or an image", metavar="VIDEO"
        )

    def add_overwrite(command: argparse.ArgumentParser) -> None:
        command.add_argument("--overwrite", action="store_true", help="replace earlier output")

    command = add_command(
        "segment",
        "segment",
        "segment what the support masks show, or what a sentence describes",
        "clip.mp4 --support examples --output result",
    )
    add_video(command)
    add_segment_arguments(command)
    add_overwrite(command)

    command = add_command(
        "frames",
        "frames",
        "export frames to annotate",
        "clip.mp4 --at 0 12.5 1:30 --output examples",
    )
    add_video(command)
    command.add_argument(
        "--at", type=parse_time, nargs="+", required=True, metavar="TIME", help="seconds or MM:SS"
    )
    add_path(
        command,
        "--output",
        "receives the PNG files (default: frames)",
        default="frames",
        metavar="DIR",
    )
    add_overwrite(command)

    command = add_command(
        "prepare",
        "prepare",
        "build TFRecords from a dataset as it is distributed",
        "youtube_vis --source ~/youtube_vis_2019 --data_dir data",
    )
    command.add_argument(
        "dataset",
        choices=("youtube_vis", "coco", "davis", "a2d", *SENTENCE_DATASETS),
        help="the layout",
    )
    add_path(
        command, "--source", "the extracted dataset", bucket=True, required=True, metavar="DIR"
    )
    add_path(
        command, "--data_dir", "receives the TFRecords", bucket=True, required=True, metavar="DIR"
    )
    add_path(
        command,
        "--annotations",
        "the JSON file, if it has an unusual name",
        bucket=True,
        metavar="FILE",
    )
    add_path(command, "--export_masks", "receives each sentence's true masks as PNG", metavar="DIR")
    command.add_argument(
        "--beam_options",
        metavar="OPTIONS",
        help="run on Apache Beam, as in --beam_options='--direct_num_workers=2'",
    )

    command = add_command(
        "train",
        "train",
        "train a model, or resume training",
        "--config=configs/quickstart.py:multigrid --workdir=runs/quickstart",
    )
    add_config(command)
    add_path(
        command,
        "--workdir",
        "receives checkpoints and model/",
        bucket=True,
        required=True,
        metavar="DIR",
    )
    add_distributed(command)

    command = add_command(
        "eval",
        "evaluate",
        "score a model by the benchmark's protocol",
        "--config=configs/quickstart.py:multigrid --workdir=runs/quickstart",
    )
    add_config(command)
    add_path(
        command, "--workdir", "receives metrics.json", bucket=True, required=True, metavar="DIR"
    )
    add_distributed(command)
    command.add_argument("--model", help="a model directory (default: DIR/model)")
    add_path(command, "--episodes", "replay a saved episodes.json", bucket=True, metavar="FILE")
    command.add_argument(
        "--save_predictions", action="store_true", help="write the masks to DIR/predictions"
    )

    command = add_command(
        "score", "score", "score one directory of masks against another", "result/masks annotations"
    )
    add_path(
        command, "predictions", "one video's masks, or a directory each", metavar="PREDICTIONS"
    )
    add_path(command, "ground_truth", "masks in the same layout", metavar="GROUND_TRUTH")

    command = add_command(
        "report", "report", "show results beside the published numbers", "runs/fold1 runs/fold2"
    )
    add_path(command, "workdirs", "holds metrics.json", bucket=True, nargs="+", metavar="WORKDIR")

    command = add_command(
        "convert",
        "convert",
        "convert a PyTorch checkpoint to a model directory, or back",
        "best_model.pt --config=configs/youtube_vis.py:baseline --output hsnet\n"
        "  mmc convert hsnet --output hsnet.pt",
    )
    add_path(
        command,
        "checkpoint",
        "a state dict file or a model directory",
        bucket=True,
        metavar="CHECKPOINT",
    )
    add_config(command, required=False)
    add_path(
        command,
        "--output",
        "a model directory, or a .pt or .safetensors file",
        bucket=True,
        required=True,
    )
    add_overwrite(command)

    command = add_command(
        "compare", "compare", "check outputs against PyTorch's", "my_case.json --model hsnet"
    )
    add_path(command, "cases", "a reference case", nargs="+", metavar="CASE.json")
    command.add_argument("--model", help="a model directory whose weights replace the case's")

    command = add_command(
        "benchmark",
        "benchmark",
        "time the models and the input pipeline on this machine's devices",
        "--config=youtube_vis:baseline --work inference training --json times.json",
    )
    add_config(command, required=False)
    command.add_argument(
        "--work", nargs="+", choices=BENCHMARK_WORK, default=BENCHMARK_WORK, help="default: all"
    )
    command.add_argument("--seconds", type=float, default=3, help="least duration of a row")
    command.add_argument(
        "--mask_share", type=float, default=0.07, help="of a support that its mask covers"
    )
    add_path(command, "--json", "receives the rows", metavar="FILE")
    add_path(command, "--trace", "receives a profiler trace of each row", metavar="DIR")
    return parser
