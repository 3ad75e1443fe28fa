import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from mmc_jax.parity.cases import read_case
from tests.support import edit_json, mark_slow

CASE_DIRECTORY = Path(__file__).parent / "cases"
CASES = sorted(path.stem for path in CASE_DIRECTORY.glob("*.json"))
# Another case covers the same network.
SLOW_CASES = {
    "hsnet_resnet50_5shot",
    "mutr_resnet50",
    "mutr_swin_l",
    "sam2_points_reverse",
    "sam2_wide_image",
}


def copy_case(name, directory, edit=lambda arrays: None):
    arrays = dict(np.load(CASE_DIRECTORY / f"{name}.npz"))
    edit(arrays)
    np.savez(directory / f"{name}.npz", **arrays)
    return Path(shutil.copy(CASE_DIRECTORY / f"{name}.json", directory))


@pytest.mark.parametrize("name", mark_slow(CASES, SLOW_CASES))
def test_case_matches_pytorch(name, run_cli):
    path = CASE_DIRECTORY / f"{name}.json"
    output = run_cli("compare", path)
    assert output.count("  ok  ") == len(read_case(path).expected.keys() - {"decided"})


@pytest.mark.parametrize("name", ["metrics", "hsnet_resnet50_imagenet"])
def test_case_with_dataset_images_matches_pytorch(name, external_data, run_cli):
    assert "1 of 1 cases match" in run_cli("compare", external_data / f"parity/fewshot/{name}.json")


@pytest.mark.parametrize(
    ("name", "output_name", "change"),
    [
        ("conv4d_k3_s2", "y", 1e-4),
        ("conv4d_k3_s2", "y", np.nan),
        ("conv4d_k3_s2", "y", np.inf),
        ("vote", "mask", 1),
        ("hsnet_vgg16", "mixed_43", 1e-3),
        ("hsnet_resnet50_grad", "grad/hpn_learner.encoder_layer2.1.weight", 1e-3),
    ],
)
def test_one_altered_value_fails(name, output_name, change, tmp_path, run_failing_cli):
    def alter(arrays):
        arrays[f"output/{output_name}"].flat[-1] += change

    output = run_failing_cli("compare", copy_case(name, tmp_path, alter))
    assert [line.split()[1] for line in output.splitlines() if "FAIL" in line] == [output_name]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda arrays: arrays.update({"output/other": np.zeros(1)}), "not checked"),
        (lambda arrays: arrays.update({"outputs/y": np.zeros(1)}), "would not be checked"),
        (lambda arrays: arrays.pop("output/y"), "no outputs to check"),
        (lambda arrays: arrays.update({"output/y": arrays["output/y"][:1]}), "shape"),
    ],
)
def test_unchecked_output_fails(edit, message, tmp_path, run_failing_cli):
    assert message in run_failing_cli("compare", copy_case("conv4d_k3_s2", tmp_path, edit))


def test_unknown_kind_fails_and_later_cases_still_run(tmp_path, run_failing_cli):
    path = copy_case("vote", tmp_path)
    edit_json(path, lambda content: content.update(kind="other"))
    assert "1 of 2 cases match" in run_failing_cli("compare", path, CASE_DIRECTORY / "vote.json")


def test_model_replaces_the_weights_of_a_case(tmp_path, run_cli, run_failing_cli):
    path = copy_case("hsnet_vgg16", tmp_path)
    checkpoint = tmp_path / "a.safetensors"
    model = tmp_path / "m"
    weights = read_case(path).generate_weights()
    convert = (
        "convert",
        checkpoint,
        "--config=youtube_vis:baseline",
        "--config.model.backbone=vgg16",
    )
    save_file(weights | {"hpn_learner.decoder2.2.bias": np.float32([0, 9])}, checkpoint)
    run_cli(*convert, "--output", model)
    output = run_failing_cli("compare", path, "--model", model)
    failures = [line.split()[1] for line in output.splitlines() if "FAIL" in line]
    assert failures == ["decoder_logits", "logits", "mask"]

    save_file(weights, checkpoint)
    run_cli(*convert, "--output", model, "--overwrite")
    edit_json(path, lambda content: content.pop("weights"))
    assert "1 of 1 cases match" in run_cli("compare", path, "--model", model)
