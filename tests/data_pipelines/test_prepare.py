import json
import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image
from pycocotools import mask as coco_mask

from mmc_jax.data_pipelines import builders
from mmc_jax.data_pipelines.datasets import open_dataset
from mmc_jax.data_pipelines.records import read_frame
from mmc_jax.data_pipelines.tensorflow_runtime import tf
from mmc_jax.data_pipelines.youtube_vis import CLASSES_2019, find_annotation_file, identify_release
from mmc_jax.errors import InputError
from tests.support import edit_json, read_tree, save_image

SIZE = [8, 12]
LEFT = {"size": SIZE, "counts": [0, 32, 64]}  # Columns 0 to 3.
MIDDLE = {"size": SIZE, "counts": [16, 32, 48]}  # Columns 2 to 5.


@pytest.fixture
def source(tmp_path):
    """Video a has two instances of class 1 and one of class 2, and b has one of class 1."""
    names = [["a/00000.jpg", "a/00005.jpg", "a/00010.jpg"], ["b/00000.jpg"]]
    rng = np.random.default_rng(0)
    for name in (*names[0], *names[1]):
        pixels = rng.integers(0, 256, (*SIZE, 3), np.uint8)
        save_image(tmp_path / "source/train/JPEGImages" / name, pixels)
    compressed = coco_mask.frPyObjects(MIDDLE, *SIZE)["counts"].decode()
    instances = [
        (7, 1, [LEFT, None, None]),
        (7, 1, [{"size": SIZE, "counts": compressed}, MIDDLE, None]),
        (7, 2, [LEFT, None, None]),
        (9, 1, [LEFT]),
    ]
    content = {
        "videos": [
            {"id": i, "height": 8, "width": 12, "file_names": n}
            for i, n in zip((7, 9), names, strict=True)
        ],
        "annotations": [
            {"id": i, "video_id": video, "category_id": class_id, "segmentations": masks}
            for i, (video, class_id, masks) in enumerate(instances)
        ],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "Käfer"}],
    }
    (tmp_path / "source/train.json").write_text(json.dumps(content))
    return tmp_path / "source"


def get_command(source, *extra):
    return (
        "prepare",
        "youtube_vis",
        "--source",
        source,
        "--data_dir",
        source.parent / "data",
        *extra,
    )


def test_records_hold_the_source_frames_and_class_unions(source, run_cli):
    assert "2 videos, 4 frames and 2 classes" in run_cli(*get_command(source))
    index = open_dataset("youtube_vis", source.parent / "data")
    catalog = index.catalog
    assert catalog.class_names == {1: "cat", 2: "Käfer"}
    assert catalog.frame_names.tolist() == ["00000", "00005", "00010", "00000"]
    assert catalog.annotations.tolist() == [[0, 1, 48], [0, 2, 32], [1, 1, 32], [3, 1, 32]]
    for frame, class_id, name, columns in [
        (3, 1, "b/00000", range(4)),
        (0, 1, "a/00000", range(6)),
        (1, 1, "a/00005", range(2, 6)),
        (0, 2, "a/00000", range(4)),
    ]:
        image, mask = read_frame(index, frame, class_id)
        np.testing.assert_array_equal(image, Image.open(source / f"train/JPEGImages/{name}.jpg"))
        np.testing.assert_array_equal(mask, np.tile(np.isin(range(12), columns), (8, 1)))


def test_records_are_an_ordinary_tfds_dataset(data_directory):
    import tensorflow_datasets as tfds

    builder = tfds.builder_from_directory(data_directory / "generated_videos/1.0.0")
    example = next(iter(builder.as_dataset(split="train")))
    assert builder.info.splits["train"].num_examples == 32 * 8
    assert (example["image"].shape, example["masks"].shape) == ((96, 128, 3), (2, 96, 128, 1))


def test_frame_with_exif_rotation_is_stored_as_displayed(source, run_cli):
    pixels = np.random.default_rng(0).integers(0, 256, (12, 8, 3), np.uint8)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    path = save_image(source / "train/JPEGImages/b/00000.jpg", pixels, exif=exif)
    run_cli(*get_command(source))
    image, _ = read_frame(open_dataset("youtube_vis", source.parent / "data"), 3, 1)
    np.testing.assert_array_equal(image, np.rot90(Image.open(path), -1))


@pytest.mark.parametrize(
    "name", ["train/train.json", "train/instances.json", "annotations/instances_train_sub.json"]
)
def test_known_annotation_names_are_found(name, source):
    (source / name).parent.mkdir(exist_ok=True)
    (source / "train.json").rename(source / name)
    assert find_annotation_file(source) == source / name


def test_unknown_annotation_name_lists_the_paths_and_can_be_given(source, run_cli, run_failing_cli):
    path = (source / "train.json").rename(source / "labels.json")
    path.write_text(path.read_text(), encoding="utf-8-sig")
    output = run_failing_cli(*get_command(source))
    assert str(source / "train/instances.json") in output
    assert "--annotations" in output
    assert "4 frames" in run_cli(*get_command(source, "--annotations", path))


def set_first_mask(**fields):
    return lambda content: content["annotations"][3]["segmentations"][0].update(fields)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda c: c.pop("annotations"), "folds come from the training split"),
        (lambda c: c.update(annotations=None), "folds come from the training split"),
        (set_first_mask(size=[12, 8]), "video b, frame 00000.jpg: its size is [12, 8]"),
        (set_first_mask(counts=[3, 4]), "video b, frame 00000.jpg: the run lengths total 7"),
        (set_first_mask(counts="34"), "video b, frame 00000.jpg: the run lengths total 7"),
        (lambda c: c["annotations"][0]["segmentations"].pop(), "2 segmentations for the 3 frames"),
        (lambda c: c["annotations"][0].update(category_id=3), "unknown category_id 3"),
        (lambda c: c["videos"][1].update(file_names=["b/1.jpg"]), "1 frames listed in"),
        (lambda c: c["videos"][1].update(file_names=["../b/1.jpg"]), "outside the image directory"),
        (lambda c: c.pop("categories"), "the key 'categories' is missing"),
    ],
)
def test_invalid_annotations_are_named_and_leave_no_dataset(edit, message, source, run_failing_cli):
    edit_json(source / "train.json", edit)
    output = run_failing_cli(*get_command(source))
    assert message in output
    assert "train.json" in output
    with pytest.raises(InputError, match="no prepared youtube_vis dataset"):
        open_dataset("youtube_vis", source.parent / "data")


def test_damaged_or_resized_frame_is_named(source, run_failing_cli):
    path = source / "train/JPEGImages/a/00005.jpg"
    path.write_bytes(path.read_bytes()[:-40])
    assert f"Cannot read the image {path}" in run_failing_cli(*get_command(source))
    save_image(path, np.zeros((4, 6, 3), np.uint8))
    assert f"{path} is 6x4" in run_failing_cli(*get_command(source))


def test_existing_dataset_is_kept_and_never_mixed_with_another(source, run_cli, run_failing_cli):
    run_cli(*get_command(source))
    before = read_tree(source.parent / "data")
    run_cli(*get_command(source))
    edit_json(source / "train.json", lambda content: content["annotations"].pop())
    assert "was not built from" in run_failing_cli(*get_command(source))
    assert read_tree(source.parent / "data") == before


def test_truncated_or_corrupt_shard_is_reported(data_directory, tmp_path):
    directory = shutil.copytree(data_directory / "generated_videos", tmp_path / "generated_videos")
    [shard] = directory.glob("*/*.tfrecord-*")
    shard.write_bytes(b"\1" * shard.stat().st_size)
    with pytest.raises(InputError, match="is damaged"):
        read_frame(open_dataset("generated_videos", tmp_path), 0, 1)
    shard.write_bytes(b"")
    with pytest.raises(InputError, match="does not have its"):
        open_dataset("generated_videos", tmp_path)


def test_release_is_identified_by_its_classes():
    names = CLASSES_2019.split()
    releases = [
        identify_release(dict(enumerate(class_names, 1)))
        for class_names in (names, sorted(names), names[:39])
    ]
    assert releases == [
        "YouTube-VIS 2019",
        "YouTube-VIS 2021",
        "a custom dataset in YouTube-VIS layout",
    ]


def test_real_dataset_matches_its_png_annotations(external_data, tmp_path, run_cli):
    source = external_data / "data/davis_dev"
    run_cli("prepare", "youtube_vis", "--source", source, "--data_dir", tmp_path)
    index = open_dataset("youtube_vis", tmp_path)
    catalog = index.catalog
    assert (len(catalog.video_names), len(catalog.frame_names)) == (30, 526)
    for frame, class_id, _ in catalog.annotations[::7].tolist():
        name = f"{catalog.video_names[catalog.frame_videos[frame]]}/{catalog.frame_names[frame]}"
        image, mask = read_frame(index, frame, class_id)
        np.testing.assert_array_equal(mask, Image.open(source / f"Annotations/{name}.png"))
        np.testing.assert_array_equal(image, Image.open(source / f"JPEGImages/{name}.jpg"))


def test_beam_with_two_workers_gives_the_same_examples(source, tmp_path, run_cli, monkeypatch):
    pytest.importorskip("apache_beam")
    monkeypatch.setattr(builders, "MIN_SHARD_FRAMES", 1)
    run_cli(*get_command(source))
    options = "--beam_options=--direct_num_workers=2 --direct_running_mode=multi_processing"
    run_cli(*get_command(source, options, "--data_dir", tmp_path / "beam"))

    actual, expected = (
        [
            list(
                map(tf.train.Example.FromString, tf.data.TFRecordDataset(path).as_numpy_iterator())
            )
            for path in open_dataset("youtube_vis", tmp_path / name).shard_paths
        ]
        for name in ("beam", "data")
    )
    assert list(map(len, actual)) == [3, 1]
    assert actual == expected


def test_beam_names_a_damaged_frame_and_leaves_no_dataset(source, run_failing_cli):
    pytest.importorskip("apache_beam")
    (path := source / "train/JPEGImages/b/00000.jpg").write_bytes(b"")
    output = run_failing_cli(*get_command(source, "--beam_options="))
    assert f"error: Cannot read the image {path}" in output
    assert read_tree(source.parent / "data") == {}


def test_partly_renamed_dataset_is_never_indexed(source, run_cli, run_failing_cli, monkeypatch):
    monkeypatch.setattr(builders, "MIN_SHARD_FRAMES", 1)
    run_cli(*get_command(source))
    for name in ("index.npz", "youtube_vis-train.tfrecord-00001-of-00002"):
        (source.parent / "data/youtube_vis/1.0.0" / name).unlink()
    assert "is incomplete" in run_failing_cli(*get_command(source))
