import json
import os

import huggingface_hub
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from mmc_jax.errors import InputError
from mmc_jax.files import compute_sha256
from mmc_jax.weights import backbone_weights
from mmc_jax.weights.model_directory import load_model
from mmc_jax.weights.tensor_files import read_tensors
from tests.support import create_stored_model, edit_json, read_tree

CONFIG = "--config=quickstart:baseline"


@pytest.fixture(scope="module")
def tensors():
    return create_stored_model("baseline").tensors


@pytest.fixture
def hub_file(tensors, tmp_path, monkeypatch):
    """Stands for the model.safetensors of every Hugging Face repository."""
    path = tmp_path / "hub.safetensors"
    prefix = "backbone."
    save_file({n.removeprefix(prefix): x for n, x in tensors.items() if n.startswith(prefix)}, path)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_: str(path))
    return path


@pytest.fixture
def head_file(tensors, tmp_path):
    path = tmp_path / "head.safetensors"
    save_file({name: x for name, x in tensors.items() if not name.startswith("backbone.")}, path)
    return path


def assert_tensors_equal(actual, expected):
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_array_equal(actual[name], values, strict=True)


@pytest.mark.parametrize("prefix", ["", "module."])
def test_checkpoint_converts_in_both_directions(prefix, tensors, tmp_path, run_cli):
    unused = {
        "backbone.fc.bias": np.zeros(9, np.float32),
        "backbone.bn1.num_batches_tracked": np.array(3),
    }
    save_file({prefix + n: x for n, x in (tensors | unused).items()}, tmp_path / "in.safetensors")

    run_cli("convert", tmp_path / "in.safetensors", CONFIG, "--output", tmp_path / "model")
    run_cli("convert", tmp_path / "model", "--output", tmp_path / "out.safetensors")

    config = load_model(tmp_path / "model").config
    assert config.architecture.square_upsampling
    assert config.backbone_weights.kind == "checkpoint"
    assert "selection unknown" in config.training.checkpoint
    expected = {f"module.{name}": x for name, x in tensors.items()}
    assert_tensors_equal(load_file(tmp_path / "out.safetensors"), expected)


def test_pytorch_files_convert_in_both_directions(tensors, tmp_path, run_cli):
    torch = pytest.importorskip("torch")
    state = {name: torch.tensor(x) for name, x in tensors.items()}
    torch.save({"epoch": 3, "state_dict": state}, tmp_path / "in.pth")
    run_cli("convert", tmp_path / "in.pth", CONFIG, "--output", tmp_path / "model")
    run_cli("convert", tmp_path / "model", "--output", tmp_path / "out.pt")
    actual = {
        name.removeprefix("module."): x.numpy()
        for name, x in torch.load(tmp_path / "out.pt").items()
    }
    assert_tensors_equal(actual, tensors)


def test_pickled_code_is_not_run(tmp_path):
    torch = pytest.importorskip("torch")

    class CreatesDirectory:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    torch.save({"weight": CreatesDirectory()}, tmp_path / "in.pt")
    with pytest.raises(InputError, match="could run code"):
        read_tensors(tmp_path / "in.pt")
    assert not (tmp_path / "created").exists()


def test_every_wrong_tensor_is_listed(tensors, tmp_path, run_failing_cli):
    wrong = tensors | {"extra": np.zeros(1, np.float32)}
    del wrong["backbone.bn1.running_var"]
    wrong["hpn_learner.decoder2.2.bias"] = np.zeros(3, np.float32)
    wrong["hpn_learner.decoder1.0.bias"] = np.full(32, np.nan, np.float32)
    save_file(wrong, tmp_path / "in.safetensors")
    output = run_failing_cli(
        "convert", tmp_path / "in.safetensors", CONFIG, "--output", tmp_path / "m"
    )
    assert "missing: backbone.bn1.running_var" in output
    assert "unused: extra" in output
    assert "misshapen: hpn_learner.decoder2.2.bias is (3,), expected (2,)" in output
    assert "not finite: hpn_learner.decoder1.0.bias" in output
    assert not (tmp_path / "m").exists()


def test_existing_output_needs_overwrite(head_file, tmp_path, run_cli, run_failing_cli):
    command = "convert", head_file, CONFIG, "--output", tmp_path / "model"
    run_cli(*command)
    before = read_tree(tmp_path / "model")
    assert "--overwrite" in run_failing_cli(*command, "--config.data.fold=2")
    assert read_tree(tmp_path / "model") == before
    run_cli(*command, "--config.data.fold=2", "--overwrite")
    assert load_model(tmp_path / "model").config.training.fold == 2


def test_hub_backbone_is_referenced_by_hash(tensors, head_file, hub_file, tmp_path, run_cli):
    model = tmp_path / "model"
    run_cli("convert", head_file, CONFIG, "--config.model.backbone_weights=a/b", "--output", model)
    expected = {"kind": "huggingface", "name": "a/b", "sha256": compute_sha256(hub_file)}
    assert json.loads((model / "config.json").read_text())["backbone_weights"] == expected
    assert load_file(model / "model.safetensors").keys() == load_file(head_file).keys()
    assert_tensors_equal(load_model(model).tensors, tensors)

    save_file({name: x + 1 for name, x in load_file(hub_file).items()}, hub_file)
    with pytest.raises(InputError, match="the model needs the weights of a/b with SHA-256"):
        load_model(model)


def test_backbone_from_a_local_file_is_stored(tensors, head_file, hub_file, tmp_path, run_cli):
    flag = f"--config.model.backbone_weights={hub_file}"
    run_cli("convert", head_file, CONFIG, flag, "--output", tmp_path / "model")
    hub_file.unlink()
    assert_tensors_equal(load_model(tmp_path / "model").tensors, tensors)


@pytest.mark.parametrize("backbone", ["resnet50", "vgg16"])
def test_other_imagenet_weights_are_never_substituted(backbone, hub_file):
    with pytest.raises(InputError, match=rf"needs the weights of timm/{backbone}\.tv_in1k"):
        backbone_weights.load_backbone(backbone, "imagenet", {}, seed=0)


def test_failed_download_names_the_remedy(hub_file, monkeypatch):
    def refuse(*_):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    with pytest.raises(InputError, match=r"timm/resnet101\.tv_in1k.*local file"):
        backbone_weights.load_backbone("resnet101", "imagenet", {}, seed=0)


def test_newer_format_version_is_refused(head_file, tmp_path, run_cli):
    run_cli("convert", head_file, CONFIG, "--output", tmp_path / "model")
    edit_json(tmp_path / "model/config.json", lambda content: content.update(format_version=99))
    with pytest.raises(InputError, match=r"format version 99.*Upgrade"):
        load_model(tmp_path / "model")
