import numpy as np
import pytest

from tests.support import run_python, save_image


def write_masks(directory, *rows):
    for index, row in enumerate(rows):
        save_image(directory / f"{index}.png", np.uint8([row]))
    return directory


def get_scores(output, video, object_id):
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in output.splitlines()]
    [row] = [row for row in rows if row[:2] == [video, str(object_id)]]
    return [float(cell) for cell in row[2:4]]


def test_missing_object_scores_zero_and_void_is_ignored(tmp_path, run_cli):
    write_masks(tmp_path / "truth/cat", [1, 1, 2, 255], [1, 1, 1, 1])
    write_masks(tmp_path / "predicted/cat/masks", [1, 1, 0, 1], [1, 0, 0, 0])
    output = run_cli("score", tmp_path / "predicted", tmp_path / "truth")
    assert get_scores(output, "cat", 1) == [50, 62.5]
    assert get_scores(output, "cat", 2) == [0, 50]


def test_missing_prediction_file_is_reported(tmp_path, run_failing_cli):
    truth = write_masks(tmp_path / "truth", [1, 0], [1, 0])
    output = run_failing_cli("score", write_masks(tmp_path / "predicted", [1, 0]), truth)
    assert "no prediction for 1 masks" in output
    assert str(truth / "1.png") in output


@pytest.mark.parametrize("name", ["truth", "link"])
def test_identical_paths_are_refused(name, tmp_path, run_failing_cli):
    (tmp_path / "link").symlink_to(write_masks(tmp_path / "truth", [1, 0]))
    assert "are the same file" in run_failing_cli("score", tmp_path / name, tmp_path / "truth")


def test_size_mismatch_names_both_files(tmp_path, run_failing_cli):
    directories = write_masks(tmp_path / "a", [1, 0, 0]), write_masks(tmp_path / "b", [1, 0])
    output = run_failing_cli("score", *directories)
    assert "a/0.png is 3x1" in output
    assert "b/0.png is 2x1" in output


def test_images_of_several_sizes_have_no_consistency(tmp_path, run_cli):
    truth = write_masks(tmp_path / "truth", *[[1, 1]] * 7, [1, 1, 0])
    output = run_cli("score", write_masks(tmp_path / "predicted", *[[1, 1]] * 7, [1, 0, 0]), truth)
    assert get_scores(output, ".", 1) == [93.8, 93.8]
    assert output.splitlines()[2].split("|")[-2].strip() == "-"


def test_name_is_printed_in_any_output_encoding(tmp_path):
    for name in ("truth", "predicted"):
        write_masks(tmp_path / name / "\u732b", [1, 0])
    arguments = "main.py", "score", tmp_path / "predicted", tmp_path / "truth"
    assert get_scores(run_python(*arguments, PYTHONIOENCODING="cp1252"), "\\u732b", 1) == [100, 100]
