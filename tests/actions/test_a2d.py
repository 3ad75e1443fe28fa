import dataclasses
import json
import shutil

import h5py
import numpy as np
import pytest
from safetensors.numpy import save_file

from mmc_jax import InputError, Segmenter
from mmc_jax.cli.config_files import load_config
from mmc_jax.cli.fewshot.settings import get_architecture
from mmc_jax.cli.main import main
from mmc_jax.data_pipelines import generated_actions
from mmc_jax.data_pipelines.a2d import CLASS_NAMES
from mmc_jax.data_pipelines.datasets import prepare_dataset
from mmc_jax.data_pipelines.records import read_frame
from mmc_jax.media.video import Video
from mmc_jax.media.windows import iterate_windows
from mmc_jax.weights.dynamic_weights import PREFIX, load_dynamic_backbone
from mmc_jax.weights.model_directory import create_abstract_model, load_model
from mmc_jax.weights.torch_layout import get_tensor_shapes
from tests.support import create_random_tensors, read_png, save_image

pytestmark = pytest.mark.xdist_group("actions")


@pytest.fixture
def source(tmp_path):
    """The brightness of frame n is 20 n. Frames 1 and 10 have a ball rolling at their top left."""
    frames = np.broadcast_to(
        20 * np.arange(12, dtype=np.uint8)[:, None, None, None], (12, 32, 48, 3)
    )
    labels = np.zeros((32, 48), np.uint8)
    labels[:8, :20] = 36
    generated_actions.write_video(tmp_path / "a2d", "clip", frames, {1: labels, 10: labels})
    (tmp_path / "a2d/videoset.csv").write_text("clip,36,,,,,,,1\n")
    return tmp_path / "a2d"


@pytest.fixture(scope="module")
def trained_run(tmp_path_factory):
    """Returns the flags and the workdir of a run on a dataset that lacks one video."""
    root = tmp_path_factory.mktemp("actions")
    generated_actions.write_dataset(root / "a2d", "motion", video_count=48)
    (root / "a2d/clips320H/clip_000.mp4").unlink()
    with pytest.warns(UserWarning, match="1 of the 48 videos"):
        prepare_dataset("a2d", root / "a2d", root / "data")
    settings = f"data.name=a2d data.data_dir={root / 'data'}"
    settings += " data.image_size=48,64 train.steps=2 train.batch_size=1 eval.runs=1 eval.shots=1"
    flags = [
        "--config=motion:static_dynamic",
        *(f"--config.{x}" for x in settings.split()),
        f"--workdir={root / 'run'}",
    ]
    assert main(["train", *flags]) == 0
    return flags, root / "run"


@pytest.fixture(scope="module")
def segmenter(trained_run):
    model = load_model(trained_run[1] / "model")
    head = create_random_tensors(
        {name: x.shape for name, x in model.tensors.items() if "backbone" not in name}
    )
    return Segmenter(dataclasses.replace(model, tensors=model.tensors | head))


def test_classes_are_the_36_actor_action_pairs():
    assert len(CLASS_NAMES) == 36
    assert [CLASS_NAMES[x] for x in (11, 34, 45, 78)] == [
        "adult climbing",
        "ball flying",
        "bird jumping",
        "dog walking",
    ]


def test_record_holds_the_window_that_starts_at_its_annotated_frame(source, tmp_path):
    index = prepare_dataset("a2d", source, tmp_path / "data")
    assert index.catalog.frame_names.tolist() == ["00002", "00011"]
    for frame, expected in enumerate([[1, 2, 3, 4], [10, 11, 11, 11]]):
        window, mask = read_frame(index, frame, 36, window_length=4)
        np.testing.assert_allclose(window.mean(axis=(1, 2, 3)) / 20, expected, atol=0.2)
        assert (mask[:8, :20].all(), mask.sum()) == (True, 160)


def test_real_sample_has_its_frames_and_labels(external_data, tmp_path):
    source = external_data / "data/a2d_sample"
    with pytest.warns(UserWarning, match="3781 of the 3782 videos") as messages:
        index = prepare_dataset("a2d", source, tmp_path)
    assert len(messages) == 1
    frames = [frame.pixels for frame in Video(next(source.rglob("*.mp4")))]
    for frame, path in enumerate(sorted(source.rglob("*.mat"))):
        image, mask = read_frame(index, frame, 15)
        errors = [np.abs(image.astype(int) - x)[::4].mean() for x in frames]
        assert np.argmin(errors) == int(path.stem) - 1
        with h5py.File(path) as file:
            np.testing.assert_array_equal(mask, file["reS_id"][...].T == 15)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(b"MATLAB 5.0"), "Cannot read reS_id"),
        (lambda path: path.rename(path.with_name("00013.mat")), "beyond the 12 frames"),
        (lambda path: path.rename(path.with_name("00000.mat")), "frame number from 1"),
        (lambda path: shutil.rmtree(path.parent), "None of the 1 videos"),
    ],
)
def test_damaged_annotation_is_named(damage, message, source, tmp_path):
    damage(source / "Annotations/mat/clip/00002.mat")
    with pytest.raises(InputError, match=message):
        prepare_dataset("a2d", source, tmp_path / "data")


def test_scores_name_the_split_and_the_missing_videos_and_replay(trained_run, run_cli):
    flags, workdir = trained_run
    output = run_cli("eval", *flags)
    metrics = json.loads((workdir / "metrics.json").read_text())["metrics"]
    for text in (output, report := run_cli("report", workdir)):
        assert "this project's split" in text
        assert "partial" in text
    assert all(text in report for text in ("static_dynamic", "51.9", "not public"))
    run_cli("eval", *flags, "--episodes", workdir / "episodes.json")
    assert json.loads((workdir / "metrics.json").read_text())["metrics"] == metrics


def test_window_repeats_the_last_frame():
    assert list(iterate_windows("abcd", 3)) == [tuple(x) for x in ("abc", "bcd", "cdd", "ddd")]


def test_each_mask_depends_on_the_window_that_starts_at_its_frame(segmenter):
    frames, labels = generated_actions.render_clip(0, 3, "motion")
    supports = [(frames, labels[0] == labels.max())]

    def segment(video, **options):
        return np.array(list(segmenter.segment_video(video, supports, **options)))

    masks = segment(iter(frames))
    np.testing.assert_array_equal(segment(frames[2:10])[0], masks[2])
    assert (segment(frames[2:3])[0] != masks[2]).any()
    strided = segment(frames, window_stride=4)
    np.testing.assert_array_equal(strided[::4], masks[::4])
    assert (strided != masks).any()


def test_support_clip_is_a_video_file_or_a_frame_directory(segmenter, tmp_path, run_cli):
    frames, labels = generated_actions.render_clip(0, 3, "motion")
    generated_actions.write_video(tmp_path, "a", frames, {})
    video = tmp_path / "clips320H/a.mp4"
    frames, mask = np.array([x.pixels for x in Video(video)]), labels[0] == labels.max()
    for index, frame in enumerate(frames):
        save_image(tmp_path / f"directory/clips/a/{index}.png", frame)
    shutil.copytree(video.parent, tmp_path / "file/clips")
    segmenter._segmenter._model.save(tmp_path / "model", overwrite=False)
    expected = list(segmenter.segment_video(frames, [(frames, mask)]))

    for root in (tmp_path / "file", tmp_path / "directory"):
        save_image(root / "masks/a.png", mask)
        run_cli(
            "segment",
            video,
            "--model",
            tmp_path / "model",
            "--support",
            root,
            "--output",
            root / "result",
        )
        np.testing.assert_array_equal(
            [*map(read_png, sorted(root.glob("result/masks/*")))], expected
        )


def test_x3d_weights_come_from_a_whole_file_or_are_asked_for(tmp_path):
    shapes = get_tensor_shapes(create_abstract_model(get_architecture(load_config("a2d", {}))))
    with pytest.raises(InputError, match=r"Download https://\S+/X3D_M\.pyth"):
        load_dynamic_backbone(load_config("a2d", {}).model.dynamic_weights, shapes, 0)
    expected, _ = load_dynamic_backbone("random", shapes, 0)
    stored = {name.removeprefix(PREFIX): x for name, x in expected.items()}
    save_file(stored | {"blocks.5.proj.bias": np.zeros(400)}, path := tmp_path / "x3d.safetensors")
    np.testing.assert_equal(load_dynamic_backbone(str(path), shapes, 0)[0], expected)
    name, _ = stored.popitem()
    save_file(stored, path)
    with pytest.raises(InputError, match=name):
        load_dynamic_backbone(str(path), shapes, 0)
