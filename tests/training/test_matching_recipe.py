import json

from tests.support import read_tree


def test_recipe_trains_alike_with_any_cache_size_and_records_its_stages(
    data_directory, tmp_path, run_cli, run_failing_cli
):
    settings = (
        f"data.name=generated_videos data.data_dir={data_directory} data.holdout_modulus=0 "
        "data.image_size=42,56 model.backbone_weights=random model.iterations=1 "
        "train.steps=3 train.batch_size=2"
    )
    command = "train", "--config=coco", *(f"--config.{setting}" for setting in settings.split())
    run_cli(*command, "--workdir", tmp_path / "a")
    run_cli(*command, "--workdir", tmp_path / "b", "--config.train.feature_cache_gigabytes=1e-4")

    assert read_tree(tmp_path / "a/model") == read_tree(tmp_path / "b/model")
    config = json.loads((tmp_path / "a/model/config.json").read_text())
    assert config["stages"] == {"refine": True, "track": True, "sam_size": "tiny"}
    assert (config["training"]["fold"], len(config["training"]["classes"])) == (None, 16)
    # The cosine schedule depends on the run's length, so that may not change.
    output = run_failing_cli(*command, "--workdir", tmp_path / "a", "--config.train.steps=4")
    assert "train.steps: 3 in the run, 4 now" in output
