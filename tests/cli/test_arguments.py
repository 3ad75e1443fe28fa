import dataclasses

import pytest

from mmc_jax.cli.arguments import parse_arguments
from mmc_jax.cli.config_files import load_config
from mmc_jax.cli.fewshot.settings import get_architecture
from mmc_jax.models.architecture import Architecture
from tests.support import run_python


@pytest.mark.parametrize(
    "command",
    ["segment", "prepare", "train", "eval", "score", "report", "convert", "compare", "benchmark"],
)
def test_help_shows_an_example_that_parses(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        parse_arguments([command, "--help"])
    for example in capsys.readouterr().out.split("example:\n")[1].splitlines():
        assert example.split()[:2] == ["mmc", command]
        parse_arguments(example.split()[1:])


def test_command_line_and_package_import_no_numerical_library():
    code = "import sys, mmc_jax.cli.main; print({'jax', 'numpy', 'tensorflow'} & set(sys.modules))"
    assert run_python("-c", code) == "set()\n"


@pytest.mark.parametrize("name", ["youtube_vis", "youtube_vis.py", "configs/youtube_vis.py"])
def test_built_in_config_is_found_by_name_and_is_the_papers_recipe(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = load_config(f"{name}:stacked", {})
    assert get_architecture(config) == dataclasses.replace(Architecture(), variant="stacked")
    train = config.train
    assert (train.learning_rate, train.weight_decay, train.epochs, train.batch_size) == (
        1e-3,
        1e-4,
        50,
        4,
    )


def test_overrides_take_the_type_of_their_setting():
    flags = (
        "--config.data.image_size=(96,128) --config.train.steps 7 --config.train.learning_rate=1 "
        "--config.model.pixel_self_attention=true --config.data.data_dir=2019"
    )
    arguments = parse_arguments(["train", "--config=quickstart", "--workdir=w", *flags.split()])
    config = load_config(arguments.config, arguments.overrides)
    assert (config.data.image_size, config.train.steps, config.data.data_dir) == (
        (96, 128),
        7,
        "2019",
    )
    assert (config.train.learning_rate, config.model.pixel_self_attention) == (1.0, True)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--config.train.step=3", "Did you mean one of these: train.steps"),
        ("--config.train.steps=many", "--config.train.steps is 'many'"),
        ("--config.train.steps", "has no value"),
        ("--config.train.batch_size=0", "train.batch_size is 0"),
        ("--config.data.image_size=5,5", "data.image_size is (5, 5)"),
        ("--config.dtype=float16", "dtype is 'float16'"),
        ("--config=quickstart:hsnet", "model.variant is 'hsnet'"),
        ("--config=missing.py", "missing.py does not exist"),
        ("--config.mesh.shard_count=3", "mesh.shard_count is 3"),
        ("--process_count=2", "--coordinator, --process_count and --process_index together"),
        ("--workdir=unknown://run", "unknown scheme"),
        ("--config=youtube_vis", "--config.data.data_dir=DIR"),
    ],
)
def test_usage_error_names_the_flag_and_writes_nothing(flag, message, tmp_path, run_failing_cli):
    assert message in run_failing_cli(
        "train", "--config=quickstart", "--workdir", tmp_path / "w", flag
    )
    assert not (tmp_path / "w").exists()
