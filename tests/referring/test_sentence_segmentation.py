import dataclasses
from functools import cache

import jax
import numpy as np
import pytest

from mmc_jax import InputError, Segmenter
from mmc_jax.inference.sentence_segmenter import SentenceSegmenter
from mmc_jax.inference.sub_videos import SubVideos
from mmc_jax.media.video import Video
from mmc_jax.tasks.referring_predictor import choose_query
from mmc_jax.tasks.tokenizer import Tokenizer, create_word_tokenizer
from tests.referring.support import SENTENCES, create_frames, create_text_model
from tests.support import read_json, read_png, read_tree, save_image

pytestmark = pytest.mark.xdist_group("sentences")


@cache
def get_segmenter(variant):
    return SentenceSegmenter(create_text_model(variant), "float32")


def predict(frames, sentences=SENTENCES[:1], sampling="continuous", length=3, variant="mutr"):
    results = get_segmenter(variant).predict_logits(frames, sentences, SubVideos(sampling, length))
    return np.array([result.logits for result in results])


@pytest.mark.parametrize("variant", ["mutr", "soc"])
def test_sentence_gives_the_same_logits_alone_and_among_others(variant):
    frames, sentences = create_frames(3), [" ".join(SENTENCES), *SENTENCES[:2]]
    together = predict(frames, sentences, variant=variant)
    for index, sentence in enumerate(sentences):
        np.testing.assert_array_equal(
            predict(frames, [sentence], variant=variant)[:, 0], together[:, index]
        )
    assert np.abs(together[:, 1] - together[:, 2]).max() > 1e-4


@pytest.mark.parametrize(
    ("sampling", "clips"),
    [("continuous", [[0, 1, 2], [3, 4, 5]]), ("non_continuous", [[0, 2, 4], [1, 3, 5]])],
)
def test_sampling_runs_its_sub_videos_and_keeps_the_frame_order(sampling, clips):
    frames = create_frames(6)
    logits = predict(frames, sampling=sampling)
    for indices in clips:
        np.testing.assert_array_equal(logits[indices], predict(frames[indices]))


def test_no_sampling_chooses_one_query_for_the_whole_video():
    frames = create_frames(6)
    np.testing.assert_allclose(predict(frames[:3], sampling="none"), predict(frames[:3]), atol=1e-4)
    results = get_segmenter("mutr").predict_logits(frames, SENTENCES[:1], SubVideos("none", 3))
    confidences = [float(result.confidences[0]) for result in results]
    assert confidences == confidences[:1] * 6


@pytest.mark.parametrize("frame_count", [1, 154])
def test_any_frame_count_is_one_sub_video(frame_count):
    logits = predict(create_frames(frame_count), length=frame_count)
    assert logits.shape == (frame_count, 1, 16, 16)
    assert np.isfinite(logits).all()


@pytest.mark.parametrize("sampling", ["continuous", "non_continuous"])
def test_device_memory_does_not_follow_the_video_length(sampling):
    frame, consumed, sizes = create_frames(1)[0], [], []

    def generate_frames():
        for index in range(30):
            consumed.append(index)
            yield frame

    results = get_segmenter("mutr").predict_logits(
        generate_frames(), SENTENCES[:1], SubVideos(sampling, 3)
    )
    for index, _ in enumerate(results):
        sizes.append(sum(x.nbytes for x in jax.live_arrays()))
        assert sampling != "continuous" or len(consumed) == index // 3 * 3 + 3
    assert len(sizes) == 30
    assert max(sizes) == sizes[0]


def test_query_with_the_largest_mean_probability_is_chosen():
    logits = np.log([[[9.0], [3.0]], [[1 / 9], [3.0]]])  # Probabilities of 0.9 and 0.1, or 0.75.
    assert choose_query(logits) == (1, pytest.approx(0.75))


def test_absent_target_gives_empty_masks_and_a_confidence():
    model = create_text_model("mutr")
    last_bias = model.tensors["controller.layers.2.bias"].copy()
    last_bias[-1] = -1e4
    changes = {"controller.layers.2.bias": last_bias, "class_embed.0.bias": np.float32([-20])}
    segmenter = Segmenter(dataclasses.replace(model, tensors=model.tensors | changes))
    for masks, confidences in segmenter.segment_sentences(create_frames(3), SENTENCES[0]):
        assert (masks.shape, masks.any()) == ((1, 128, 128), False)
        assert 0 < confidences[0] < 1e-3


def test_command_writes_the_masks_of_the_python_interface(text_model_directory, tmp_path, run_cli):
    frames, sentences = create_frames(3), ["The  LEFTMOST disc", "../the disc that is moving"]
    for index, frame in enumerate(frames):
        save_image(tmp_path / f"video/{index}.png", frame)
    command = "segment", tmp_path / "video", "--model", text_model_directory, "--text", sentences[0]
    run_cli(*command, "--output", tmp_path / "one")
    run_cli(*command, "--text", sentences[1], "--sub_video_length=3", "--output", tmp_path / "two")

    segmenter = Segmenter.from_pretrained(text_model_directory)
    expected = np.array(list(segmenter.segment_video(frames, text="the leftmost disc")))
    assert set(np.unique(expected)) == {0, 1}
    for directory in ("one", "two/1_the_leftmost_disc"):
        actual = [read_png(tmp_path / directory / f"masks/{index}.png") for index in range(3)]
        np.testing.assert_array_equal(actual, expected)
    assert len(list(Video(tmp_path / "two/2_the_disc_that_is_moving/overlay.mp4"))) == 3
    summary = read_json(tmp_path / "two/summary.json")
    assert summary["settings"].items() >= {"sampling": "continuous", "sub_video_length": 3}.items()
    assert [x["label"] for x in summary["objects"]] == sentences


def test_earlier_results_of_other_sentences_are_not_mixed_with_new_ones(
    text_model_directory, tmp_path, run_cli, run_failing_cli
):
    command = (
        "segment",
        save_image(tmp_path / "a.png", create_frames(1)[0]),
        "--model",
        text_model_directory,
    )
    command += "--output", tmp_path / "result", "--text", "the disc"
    run_cli(*command, "--text", "the discs")
    before = read_tree(tmp_path)
    assert "--overwrite" in run_failing_cli(*command)
    assert read_tree(tmp_path) == before
    run_cli(*command, "--overwrite")
    assert [path.name for path in (tmp_path / "result").iterdir() if path.is_dir()] == ["masks"]


@pytest.mark.parametrize(
    ("sentences", "options", "message"),
    [
        ([], {}, "0 sentences"),
        ([" "], {}, "Pass words"),
        ([None], {}, "Pass words"),
        (["disc " * 600], {}, "more than 510 tokens"),
        (["disc"], {"sampling": "random"}, "non_continuous"),
        (["disc"], {"sub_video_length": 0}, "Use 1 to 256"),
    ],
)
def test_invalid_argument_is_refused_before_iteration(sentences, options, message):
    with pytest.raises(InputError, match=message):
        Segmenter(create_text_model("mutr")).segment_sentences(
            create_frames(1), sentences, **options
        )


def test_model_of_the_other_task_is_refused(model_directory, example_directory):
    with pytest.raises(InputError, match="not by sentence"):
        Segmenter.from_pretrained(model_directory).segment_video(create_frames(1), text="a disc")
    with pytest.raises(InputError, match="segments by sentence"):
        Segmenter(create_text_model("mutr")).segment_video(create_frames(1), example_directory)


def test_special_tokens_in_a_sentence_stay_text():
    assert Tokenizer(create_word_tokenizer(["pad"])).encode("<pad>") == [0, 3, 4, 3, 2]
