import shutil

import numpy as np
import pytest
from PIL import Image

from mmc_jax import InputError, Segmenter
from mmc_jax.media.video import Video
from tests.support import create_disc, read_tree, run_python, save_image

IMAGE = np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8)
SUPPORTS = [(IMAGE, create_disc())]


@pytest.fixture(scope="module")
def segmenter(model_directory):
    return Segmenter.from_pretrained(model_directory)


@pytest.fixture
def command(example_directory, model_directory, tmp_path):
    inputs = example_directory / "video", "--support", example_directory / "support"
    return "segment", *inputs, "--model", model_directory, "--output", tmp_path / "out"


def test_command_and_python_give_the_same_masks(
    command, segmenter, example_directory, tmp_path, run_cli
):
    run_cli(*command)
    paths = sorted((tmp_path / "out/masks").iterdir())
    written = np.array([Image.open(path) for path in paths])
    assert [path.name for path in paths] == ["00000.png", "00001.png", "00002.png"]
    assert written.shape == (3, 96, 128)
    assert np.unique(written).tolist() == [0, 1]
    assert len(list(Video(tmp_path / "out/overlay.mp4"))) == 3
    names = ["masks", "overlay.mp4", "results.json", "summary.json", "tracks.csv"]
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == names

    video, support = example_directory / "video", example_directory / "support"
    frames = np.array([frame.pixels for frame in Video(video)])
    paths = [(support / f"images/{i}.jpg", support / f"masks/{i}.png") for i in (1, 2, 3)]
    arrays = [tuple(np.asarray(Image.open(path)) for path in pair) for pair in paths]
    for arguments in ((str(video), support), (frames, paths), (iter(frames), arrays)):
        np.testing.assert_array_equal(list(segmenter.segment_video(*arguments)), written)


def test_caller_may_reuse_the_support_array_before_the_first_mask(segmenter):
    image = IMAGE.copy()
    masks = segmenter.segment_video(IMAGE, [(image, create_disc())])
    image[:] = 0
    np.testing.assert_array_equal(list(masks), list(segmenter.segment_video(IMAGE, SUPPORTS)))


def test_video_file_runs_without_tensorflow_or_pytorch(command, tmp_path, run_cli):
    run_cli(*command)
    arguments = ["segment", tmp_path / "out/overlay.mp4", *command[2:-1], tmp_path / "second"]
    code = (
        "import sys; from mmc_jax.cli.main import main; assert main(sys.argv[1:]) == 0; "
        "import mmc_jax.cli.compare; print({'tensorflow', 'torch'} & set(sys.modules))"
    )
    assert run_python("-c", code, *arguments).splitlines()[-1] == "set()"
    assert sorted(read_tree(tmp_path / "second/masks")) == ["00000.png", "00001.png", "00002.png"]


@pytest.mark.parametrize(("frame_count", "shots"), [(1, 1), (2, 2), (5, 7)])
def test_one_mask_per_frame_for_any_length_and_shot_count(segmenter, frame_count, shots):
    frames = [IMAGE[: 60 - index, : 9 + 13 * index] for index in range(frame_count)]
    masks = list(segmenter.segment_video(frames, SUPPORTS * shots))
    assert [mask.shape for mask in masks] == [frame.shape[:2] for frame in frames]


def test_iterable_is_read_at_most_one_clip_ahead(segmenter):
    frames = iter([IMAGE] * 100)
    masks = segmenter.segment_video(frames, SUPPORTS)
    next(masks)
    assert len(list(frames)) == 98


def test_camera_that_reuses_its_buffer_gives_the_same_masks(segmenter):
    frames = [IMAGE, IMAGE[::-1], 255 - IMAGE]

    def fill_buffer(buffer):
        for frame in frames:
            buffer[:] = frame
            yield buffer

    actual = list(segmenter.segment_video(fill_buffer(np.empty_like(IMAGE)), SUPPORTS))
    np.testing.assert_array_equal(actual, list(segmenter.segment_video(frames, SUPPORTS)))


def test_several_objects_partition_the_union_of_their_masks(segmenter):
    ids = np.zeros((60, 80), np.uint8)
    ids[5:30, 5:40], ids[35:55, 45:75], ids[0] = 3, 8, 255
    [together] = segmenter.segment_video(IMAGE, [(IMAGE, ids)])
    [first], [second] = (segmenter.segment_video(IMAGE, [(IMAGE, ids == i)]) for i in (3, 8))
    assert np.unique(together).tolist() == [0, 3, 8]
    np.testing.assert_array_equal(together > 0, first | second)
    assert first[together == 3].all()
    assert second[together == 8].all()


def test_object_that_vanishes_when_resized_warns(segmenter):
    image, mask = np.zeros((600, 800, 3), np.uint8), np.zeros((600, 800), bool)
    mask[300, 400] = True
    with pytest.warns(UserWarning, match=r"supports\[0\] vanishes"):
        assert len(list(segmenter.segment_video(IMAGE, [(image, mask)]))) == 1


@pytest.mark.parametrize(
    ("video", "supports", "message"),
    [
        (IMAGE / 255, SUPPORTS, "Frame 0 of the video has shape .* and dtype float64"),
        (IMAGE, [], "0 supports"),
        (IMAGE, SUPPORTS * 257, "257 supports"),
        (IMAGE, SUPPORTS[0], r"supports\[0\] is not a pair"),
        (IMAGE, [(IMAGE, create_disc() * 0.7)], "contains the value 0.7"),
    ],
)
def test_invalid_arrays_are_refused(segmenter, video, supports, message):
    with pytest.raises(InputError, match=message):
        list(segmenter.segment_video(video, supports))


@pytest.mark.parametrize(
    ("name", "pixels", "message"),
    [
        ("support/masks/2.png", np.zeros((96, 128), np.uint8), "masks/2.png is empty"),
        ("support/masks/2.png", np.ones((48, 64), np.uint8), "masks/2.png is 64x48"),
        ("support/images/4.png", IMAGE, "no counterpart with the same stem"),
        ("video/00002.jpg", None, "Cannot read the image"),
    ],
)
def test_invalid_input_is_named_and_leaves_earlier_results(
    name, pixels, message, command, example_directory, tmp_path, run_failing_cli
):
    save_image(tmp_path / "out/masks/earlier.png", IMAGE)
    before = read_tree(tmp_path / "out")
    if pixels is None:
        (example_directory / name).write_text("damaged")
    else:
        save_image(example_directory / name, pixels)
    output = run_failing_cli(*command, "--overwrite")
    assert message in output
    assert name in output
    assert read_tree(tmp_path / "out") == before


def test_earlier_results_are_replaced_only_on_request(command, tmp_path, run_cli, run_failing_cli):
    save_image(tmp_path / "out/masks/earlier.png", IMAGE)
    (tmp_path / "out/notes.txt").write_text("kept")
    assert "--overwrite" in run_failing_cli(*command)
    run_cli(*command, "--overwrite")
    assert not (tmp_path / "out/masks/earlier.png").exists()
    assert (tmp_path / "out/notes.txt").read_text() == "kept"


def test_output_never_replaces_the_support_masks(
    command, example_directory, tmp_path, run_failing_cli
):
    before = read_tree(example_directory)
    output = run_failing_cli(*command[:-1], example_directory / "support", "--overwrite")
    assert "would replace the input" in output
    assert read_tree(example_directory) == before


def test_missing_model_names_the_remedy(command, model_directory, tmp_path, run_failing_cli):
    assert "is not a model directory" in run_failing_cli(*command, "--model", tmp_path / "other")
    model = shutil.copytree(model_directory, tmp_path / "model")
    (model / "model.safetensors").write_text("truncated")
    assert "model.safetensors is not a valid" in run_failing_cli(*command, "--model", model)


@pytest.mark.parametrize("chosen", [None, "chosen"])
def test_python_caches_programs_unless_the_caller_chose_a_cache(chosen, model_directory, tmp_path):
    code = (
        f"import jax, mmc_jax; jax.config.update('jax_compilation_cache_dir', {chosen!r}); "
        f"mmc_jax.Segmenter.from_pretrained({str(model_directory)!r}); "
        "print(jax.config.jax_compilation_cache_dir)"
    )
    output = run_python("-c", code, XDG_CACHE_HOME=str(tmp_path), JAX_ENABLE_COMPILATION_CACHE="0")
    assert output.strip() == (chosen or str(tmp_path / "mmc_jax/xla"))
