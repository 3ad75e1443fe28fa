"""Installs the project into a clean environment outside the checkout, and trains and segments."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from run import ROOT, UV_ENVIRONMENT, get_executable

CHECK_DATA_FILES = """
import importlib.resources, mmc_jax
assert (importlib.resources.files(mmc_jax) / "py.typed").is_file()
mmc_jax.Segmenter.from_pretrained()
"""


def check_install(source: str, directory: Path) -> None:
    def run(*command: object) -> None:
        subprocess.run([str(argument) for argument in command], cwd=directory, check=True)

    uv, environment = get_executable(UV_ENVIRONMENT, "uv"), directory / "environment"
    python, mmc = get_executable(environment, "python"), get_executable(environment, "mmc")
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(uv, "build", "-q", "--wheel", "--python", sys.executable, "--out-dir", directory, ROOT)
        requirement = str(next(directory.glob("*.whl")))
    run(uv, "venv", "-q", "--python", sys.executable, environment)
    run(uv, "pip", "install", "-q", "--python", python, requirement)
    run(python, "-c", CHECK_DATA_FILES)
    run(mmc, "train", "--config=quickstart:baseline", "--config.train.steps=1", "--workdir=run")
    run(python, "-m", "mmc_jax.data_pipelines.generated_videos", "example")
    run(
        mmc,
        "segment",
        "example/video",
        "--support=example/support",
        "--model=run/model",
        "--output=result",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", choices=("wheel", "git"), help="git installs the last commit")
    with tempfile.TemporaryDirectory() as name:
        check_install(parser.parse_args().source, Path(name))
