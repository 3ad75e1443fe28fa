import json

import numpy as np
import pytest

from mmc_jax.data_pipelines.datasets import open_dataset
from mmc_jax.data_pipelines.records import read_frame
from tests.support import edit_json, save_image


@pytest.fixture
def command(tmp_path):
    """COCO 2017's layout. Category ids have gaps, and image 10 has an unmasked dog."""
    for image_id in (3, 10, 12):
        save_image(tmp_path / f"train2017/{image_id}.jpg", np.zeros((8, 12, 3), np.uint8))
    square, crowd = [[0, 0, 4, 0, 4, 4, 0, 4], [9, 1]], {"size": [8, 12], "counts": [80, 16]}
    content = {
        "images": [
            {"id": i, "file_name": f"{i}.jpg", "height": 8, "width": 12} | extra
            for i, extra in ((10, {"unmasked_category_ids": [18]}), (3, {}), (12, {}))
        ],
        "annotations": [
            {"id": i, "image_id": image, "category_id": category, "segmentation": mask}
            for i, (image, category, mask) in enumerate(
                [(10, 2, square), (10, 2, crowd), (3, 18, square)]
            )
        ],
        "categories": [{"id": 18, "name": "dog"}, {"id": 2, "name": "bicycle"}],
    }
    (tmp_path / "annotations").mkdir()
    (tmp_path / "annotations/instances_train2017.json").write_text(json.dumps(content))
    return "prepare", "coco", "--source", tmp_path, "--data_dir", tmp_path / "data"


def test_polygons_and_crowds_become_class_masks(command, tmp_path, run_cli):
    run_cli(*command)
    index = open_dataset("coco", tmp_path / "data")
    catalog, expected = index.catalog, np.zeros((8, 12), bool)
    expected[:4, :4] = expected[:, 10:] = True
    assert catalog.class_names == {1: "bicycle", 2: "dog"}
    assert catalog.video_names.tolist() == ["3", "10", "12"]
    np.testing.assert_array_equal(read_frame(index, 1, 1)[1], expected)
    np.testing.assert_array_equal(read_frame(index, 2, 1)[1], np.zeros((8, 12)))
    assert catalog.visible_classes == {(0, 2), (1, 1), (1, 2)}
    splits = [
        catalog.split_images(5, split).annotations[:, 0].tolist() for split in ("train", "test")
    ]
    assert splits == [[0], [1]]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda c: c["annotations"][0].pop("segmentation"), "not one of boxes"),
        (lambda c: c["annotations"][0].update(category_id=5), "unknown image_id or category_id"),
        (
            lambda c: c["annotations"][0].update(segmentation=[[0, 0, 1e9, 0, 4, 4]]),
            "frame 10.jpg: a polygon",
        ),
        (lambda c: c["images"][0].update(file_name="../10.jpg"), "outside the image directory"),
        (lambda c: c["images"][0].update(file_name="11.jpg"), "1 frames listed in"),
        (lambda c: c["images"][2].update(id=3), "repeats an image id"),
    ],
)
def test_invalid_file_is_named(edit, message, command, tmp_path, run_failing_cli):
    edit_json(tmp_path / "annotations/instances_train2017.json", edit)
    output = run_failing_cli(*command)
    assert message in output
    assert "instances_train2017.json" in output
