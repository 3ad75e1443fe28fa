"""Command-line syntax. This module imports no numerical library, so `--help` is immediate."""

import argparse
from collections.abc import Sequence
from pathlib import Path

OVERRIDE_PREFIX = "--config."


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
    if overrides and not getattr(arguments, "config", None):
        parser.error(f"{OVERRIDE_PREFIX}{next(iter(overrides))} needs a command with --config.")
    arguments.overrides = overrides
    return arguments


def _parse_path(text: str) -> Path:
    if not text or "://" in text:
        raise argparse.ArgumentTypeError(f"{text!r} is not a local path")
    return Path(text).expanduser()


def _create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mmc",
        description="Few-shot video segmentation with the MMC Transformer and HSNet.",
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
        command: argparse.ArgumentParser, name: str, help_text: str, **options: object
    ) -> None:
        command.add_argument(name, type=_parse_path, help=help_text, **options)  # type: ignore[arg-type]

    def add_config(command: argparse.ArgumentParser, required: bool = True) -> None:
        command.add_argument(
            "--config",
            required=required,
            metavar="FILE[:VARIANT]",
            help="a config file or a built-in name; --config.KEY=VALUE overrides one setting",
        )

    def add_overwrite(command: argparse.ArgumentParser) -> None:
        command.add_argument("--overwrite", action="store_true", help="replace earlier output")

    command = add_command(
        "segment",
        "segment",
        "segment what the support masks show",
        "clip.mp4 --support examples --output result",
    )
    add_path(command, "video", "a video file, a directory of frames or an image", metavar="VIDEO")
    add_path(command, "--support", "holds images/ and masks/", required=True, metavar="DIR")
    add_path(command, "--output", "receives masks/ and overlay.mp4", required=True, metavar="OUT")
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
    add_overwrite(command)

    command = add_command(
        "prepare",
        "prepare",
        "build TFRecords from a dataset as it is distributed",
        "youtube_vis --source ~/youtube_vis_2019 --data_dir data",
    )
    command.add_argument("dataset", choices=("youtube_vis", "coco"), help="the layout")
    add_path(command, "--source", "the extracted dataset", required=True, metavar="DIR")
    add_path(command, "--data_dir", "receives the TFRecords", required=True, metavar="DIR")
    add_path(command, "--annotations", "the JSON file, if it has an unusual name", metavar="FILE")

    command = add_command(
        "train",
        "train",
        "train a model, or resume training",
        "--config=configs/quickstart.py:multigrid --workdir=runs/quickstart",
    )
    add_config(command)
    add_path(command, "--workdir", "receives checkpoints and model/", required=True, metavar="DIR")

    command = add_command(
        "eval",
        "evaluate",
        "score a model by the benchmark's protocol",
        "--config=configs/quickstart.py:multigrid --workdir=runs/quickstart",
    )
    add_config(command)
    add_path(command, "--workdir", "receives metrics.json", required=True, metavar="DIR")
    command.add_argument("--model", help="a model directory (default: DIR/model)")
    add_path(command, "--episodes", "replay a saved episodes.json", metavar="FILE")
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
    add_path(command, "workdirs", "holds metrics.json", nargs="+", metavar="WORKDIR")

    command = add_command(
        "convert",
        "convert",
        "convert a PyTorch checkpoint to a model directory, or back",
        "best_model.pt --config=configs/youtube_vis.py:baseline --output hsnet\n"
        "  mmc convert hsnet --output hsnet.pt",
    )
    add_path(command, "checkpoint", "a state dict file or a model directory", metavar="CHECKPOINT")
    add_config(command, required=False)
    add_path(command, "--output", "a model directory, or a .pt or .safetensors file", required=True)
    add_overwrite(command)

    command = add_command(
        "compare", "compare", "check outputs against PyTorch's", "my_case.json --model hsnet"
    )
    add_path(command, "cases", "a reference case", nargs="+", metavar="CASE.json")
    command.add_argument("--model", help="a model directory whose weights replace the case's")
    return parser
