import numpy as np
import pytest

from mmc_jax.data_pipelines.datasets import prepare_dataset
from mmc_jax.data_pipelines.records import read_frame
from mmc_jax.errors import InputError
from mmc_jax.media.masks import write_mask
from tests.support import save_image

IDS = np.uint8([[0, 2], [5, 255]]).repeat(16, 0).repeat(24, 1)


@pytest.fixture
def source(tmp_path):
    """Each video has two frames, of which the second is annotated."""
    for name in "abcd":
        for stem in "01":
            save_image(tmp_path / f"JPEGImages/{name}/{stem}.jpg", np.dstack([IDS] * 3))
        (tmp_path / "Annotations" / name).mkdir(parents=True)
        write_mask(tmp_path / f"Annotations/{name}/1.png", IDS)
    (tmp_path / "labels.json").write_text('{"2": "cat", "5": "dog"}')
    return tmp_path


def test_palette_indices_are_classes_and_videos_are_held_out_by_name(source):
    index = prepare_dataset("davis", source, source / "data")
    assert index.catalog.class_names == {2: "cat", 5: "dog"}
    assert index.catalog.frame_names.tolist() == ["1"] * 4
    np.testing.assert_array_equal(read_frame(index, 0, 5)[1], IDS == 5)
    videos = [list(index.catalog.split_images(2, x).class_videos[2]) for x in ("train", "test")]
    assert videos == [[0, 2], [1, 3]]


@pytest.mark.parametrize(
    ("name", "pixels", "message"),
    [
        ("2", IDS, "no frame for"),
        ("1", IDS[:20], "1.png is 48x20"),
        ("1", np.dstack([IDS] * 3), "1.png is RGB"),
    ],
)
def test_invalid_mask_is_named(name, pixels, message, source):
    save_image(source / f"Annotations/b/{name}.png", pixels)
    with pytest.raises(InputError, match=message):
        prepare_dataset("davis", source, source / "data")
