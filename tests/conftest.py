import os
from pathlib import Path

# JAX reads these on import. Tests share compiled programs, but not with the user's own cache.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_COMPILATION_CACHE_DIR"] = str(Path(__file__).parents[1] / ".pytest_cache" / "xla")
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"
# Most programs run once, so LLVM's optimisation would be most of the time. XLA's own passes remain.
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "2"

import jax
import pytest
from hypothesis import settings

from mmc_jax.cli.main import main
from mmc_jax.data_pipelines import generated_videos
from tests.support import create_stored_model

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def external_data():
    if "MMC_TEST_DATA" not in os.environ:
        pytest.skip("MMC_TEST_DATA is not set")
    return Path(os.environ["MMC_TEST_DATA"])


@pytest.fixture
def optimized_programs(monkeypatch):
    """For tests that compute for longer than they compile."""
    monkeypatch.delenv("JAX_DISABLE_MOST_OPTIMIZATIONS")
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture
def run_cli(capsys):
    """Runs a command that must succeed, and returns its standard output."""

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        output = capsys.readouterr()
        assert status == 0, output.out + output.err
        return output.out

    return run


@pytest.fixture
def run_failing_cli(capsys):
    """Runs a command that must fail without an exception, and returns all of its output."""

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as error:
            status = error.code
        output = capsys.readouterr()
        assert status, output.out
        return output.out + output.err

    return run


@pytest.fixture(scope="session")
def data_directory(tmp_path_factory):
    """Holds 32 generated videos, prepared."""
    from mmc_jax.data_pipelines.datasets import prepare_dataset

    directory = tmp_path_factory.mktemp("data")
    generated_videos.write_dataset(directory / "source", video_count=32)
    prepare_dataset("generated_videos", directory / "source", directory)
    return directory


@pytest.fixture(scope="session")
def model_directory(tmp_path_factory):
    """An untrained quickstart model of the multigrid variant."""
    directory = tmp_path_factory.mktemp("model")
    create_stored_model("multigrid").save(directory, overwrite=False)
    return directory


@pytest.fixture
def example_directory(tmp_path):
    generated_videos.write_example(tmp_path / "example", frame_count=3)
    return tmp_path / "example"
