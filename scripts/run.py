"""Sets up `.venv` and runs one job. It needs only the standard library and any recent Python.

uv selects the interpreter in `.python-version`, and downloads it if the machine has none.
"""

import argparse
import os
import shlex
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = ROOT / ".venv"
UV_ENVIRONMENT = ROOT / ".uv"
DEMO_DIRECTORY = Path("runs", "demo")
JOB_EXTRAS = {"demo": ["demo"], "quickstart": [], "setup": [], "test": ["dev"]}
QUICKSTART_WORKDIR = Path("runs", "quickstart")


def get_executable(environment: Path, name: str) -> Path:
    return environment / (f"Scripts/{name}.exe" if os.name == "nt" else f"bin/{name}")


def run_command(*command: object) -> None:
    arguments = [str(argument) for argument in command]
    print("$", shlex.join(arguments), flush=True)
    if status := subprocess.run(arguments, cwd=ROOT).returncode:
        sys.exit(status)


def install_project(extras: list[str]) -> None:
    uv, python = get_executable(UV_ENVIRONMENT, "uv"), get_executable(ENVIRONMENT, "python")
    if not uv.exists():
        venv.create(UV_ENVIRONMENT, with_pip=True)
        run_command(get_executable(UV_ENVIRONMENT, "python"), "-m", "pip", "install", "-q", "uv")
    if not python.exists():
        version = (ROOT / ".python-version").read_text().strip()
        run_command(uv, "venv", "--seed", "--python", version, ENVIRONMENT)
    requirement = f".[{','.join(extras)}]" if extras else "."
    run_command(uv, "pip", "install", "-q", "--python", python, "--editable", requirement)


def run_demo() -> None:
    python, mmc = get_executable(ENVIRONMENT, "python"), get_executable(ENVIRONMENT, "mmc")
    run_command(python, "scripts/write_demo_inputs.py", DEMO_DIRECTORY)
    inputs = [DEMO_DIRECTORY / "clip.mp4", "--support", DEMO_DIRECTORY / "support"]
    run_command(mmc, "segment", *inputs, "--output", DEMO_DIRECTORY / "output", "--overwrite")


def run_quickstart() -> None:
    python, mmc = get_executable(ENVIRONMENT, "python"), get_executable(ENVIRONMENT, "mmc")
    example, output = QUICKSTART_WORKDIR / "example", QUICKSTART_WORKDIR / "output"
    for command in ("train", "eval"):
        run_command(mmc, command, "--config=configs/quickstart.py", "--workdir", QUICKSTART_WORKDIR)
    run_command(python, "-m", "mmc_jax.data_pipelines.generated_videos", example)
    inputs = [example / "video", "--support", example / "support"]
    options = ["--model", QUICKSTART_WORKDIR / "model", "--output", output, "--overwrite"]
    run_command(mmc, "segment", *inputs, *options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=JOB_EXTRAS)
    parser.add_argument(
        "--extra",
        action="append",
        default=[],
        choices=("cuda", "tpu", "beam", "torch", "dev"),
        help="also install this optional dependency group; may repeat",
    )
    arguments = parser.parse_args()
    install_project(arguments.extra + JOB_EXTRAS[arguments.job])
    if arguments.job == "demo":
        run_demo()
    elif arguments.job == "quickstart":
        run_quickstart()
    elif arguments.job == "test":
        run_command(get_executable(ENVIRONMENT, "python"), "-m", "pytest", "--numprocesses=2")


if __name__ == "__main__":
    main()
