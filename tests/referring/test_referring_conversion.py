import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from mmc_jax.weights.referring_model import load_referring_model
from tests.referring.support import create_text_model


@pytest.fixture
def convert(tmp_path, text_model_directory):
    """Returns the command that converts a checkpoint of `tensors` to `tmp_path / "model"`."""

    def create_command(tensors):
        save_file(tensors, tmp_path / "a.safetensors")
        shutil.copy(text_model_directory / "tokenizer.json", tmp_path)
        return (
            "convert",
            tmp_path / "a.safetensors",
            "--config=sentences",
            "--output",
            tmp_path / "model",
        )

    return create_command


@pytest.mark.parametrize(("variant", "key"), [("mutr", "model"), ("soc", "model_state_dict")])
def test_pytorch_checkpoint_round_trips(variant, key, tmp_path, run_cli):
    torch = pytest.importorskip("torch")
    from argparse import Namespace

    model, path = create_text_model(variant), tmp_path / "first/checkpoint.pth"
    model.save(tmp_path / "first", overwrite=False)
    run_cli("convert", tmp_path / "first", "--output", path)
    state = torch.load(path)[key]
    assert "transformer.decoder.bbox_embed.0.layers.0.weight" in state
    # A released checkpoint also has buffers, the command line and the optimiser.
    state["text_encoder.embeddings.position_ids"] = torch.arange(514)[None]
    torch.save(
        {key: state, "args": Namespace(lr=1e-4), "epoch": 5, "optimizer": {"state": {}}}, path
    )

    output = run_cli(
        "convert", path, f"--config=sentences:{variant}", "--output", tmp_path / "second"
    )

    assert "position_ids" not in output
    np.testing.assert_equal(load_referring_model(tmp_path / "second").tensors, model.tensors)


def test_class_count_is_read_from_the_class_head(convert, tmp_path, run_cli):
    head = {
        "class_embed.0.weight": np.ones((65, 32), np.float32),
        "class_embed.0.bias": np.ones(65, np.float32),
    }
    run_cli(*convert(create_text_model("mutr").tensors | head))
    assert load_referring_model(tmp_path / "model").config.architecture.class_count == 65


def test_every_mismatched_tensor_is_listed(
    convert, text_model_directory, tmp_path, run_failing_cli
):
    tensors = load_file(text_model_directory / "model.safetensors")
    renamed = next(name for name in sorted(tensors) if name.startswith("mti."))
    tensors[renamed.replace("mti.", "vita.")] = tensors.pop(renamed)
    tensors["controller.layers.0.bias"] = np.zeros(7, np.float32)

    output = run_failing_cli(*convert(tensors))

    assert all(
        x in output for x in (renamed, renamed.replace("mti.", "vita."), "controller.layers.0.bias")
    )
    assert not (tmp_path / "model").exists()
