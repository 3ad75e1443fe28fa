"""TensorFlow's in-memory file system stands in for a bucket, so that no network is involved."""

import json
import threading
import uuid
from pathlib import Path

import pytest
from etils import epath
from etils.epath import backend, gpath, register

from mmc_jax.data_pipelines import generated_videos
from mmc_jax.data_pipelines.tensorflow_runtime import tf
from mmc_jax.errors import InputError
from mmc_jax.training import checkpoints, locking
from tests.support import read_tree
from tests.training.clusters import get_command

pytestmark = pytest.mark.xdist_group("train")


def list_directory(path, list_by_prefix=tf.io.gfile.listdir):
    """In memory, class_1 also lists "3" from class_13, because only the prefix is compared."""
    return sorted({name for name in list_by_prefix(path) if tf.io.gfile.exists(f"{path}/{name}")})


def remove_tree(path):
    for name in list_directory(path) if tf.io.gfile.isdir(path) else []:
        remove_tree(f"{path}/{name}")
    tf.io.gfile.remove(path)


def rename_tree(source, target, overwrite=False, rename_file=tf.io.gfile.rename):
    """Moves a directory file by file, as TensorFlow does in Cloud Storage but not in memory."""
    source, target = str(source), str(target)
    if not tf.io.gfile.isdir(source):
        return rename_file(source, target, overwrite)
    tf.io.gfile.makedirs(target)
    for name in list_directory(source):
        rename_tree(f"{source}/{name}", f"{target}/{name}", overwrite)
    remove_tree(source)


def create_directories(path, create_directory=tf.io.gfile.makedirs):
    """In Cloud Storage, unlike in memory, every prefix of a directory is a directory."""
    for directory in (*epath.Path(path).parents[-3::-1], path):
        create_directory(str(directory))


@pytest.fixture
def bucket(monkeypatch, tmp_path):
    monkeypatch.setattr(gpath, "_URI_PREFIXES", ("ram://",))
    monkeypatch.setattr(gpath, "_URI_SCHEMES", {"ram"})
    monkeypatch.setitem(gpath._URI_MAP_ROOT, "ram://", "/ram/")
    monkeypatch.setitem(gpath._PREFIX_TO_BACKEND, "ram", backend.tf_backend)
    monkeypatch.setitem(register._URI_PREFIXES_TO_CLS, "ram://", gpath.PosixGPath)
    monkeypatch.setattr(tf.io.gfile, "rename", rename_tree)
    monkeypatch.setattr(tf.io.gfile, "makedirs", create_directories)
    monkeypatch.setattr(tf.io.gfile, "listdir", list_directory)
    monkeypatch.setattr(tf.io.gfile, "rmtree", remove_tree)
    monkeypatch.setattr(locking, "RENEWAL_SECONDS", 0.2)
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")
    (path := epath.Path(f"ram://{uuid.uuid4().hex}")).mkdir()
    yield path
    assert list(Path().iterdir()) == []  # A local API would have created the directory "ram:".


def test_stand_in_keeps_directories_with_a_common_prefix_apart(bucket):
    for name in ("class_1/video/a.png", "class_13/video/b.png"):
        (bucket / "old" / name).parent.mkdir(parents=True)
        (bucket / "old" / name).write_text(name)
    (bucket / "old").rename(bucket / "new")
    (bucket / "new/class_1").rmtree()
    assert [path.name for path in (bucket / "new").iterdir()] == ["class_13"]
    assert (bucket / "new/class_13/video/b.png").read_text() == "class_13/video/b.png"
    assert not (bucket / "old").exists()


def test_every_command_works_without_local_files(bucket, tmp_path, run_cli, monkeypatch):
    generated_videos.write_dataset(tmp_path / "source", video_count=32)
    for name, data in read_tree(tmp_path / "source").items():
        (bucket / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        (bucket / "source" / name).write_bytes(data)
    # Orbax's TensorStore has its own bucket driver, and none for this file system.
    assert str(checkpoints._get_directory(bucket)) == f"{bucket}/checkpoints"
    monkeypatch.setattr(
        checkpoints, "_get_directory", lambda x: tmp_path / "checkpoints" / x.parent.name
    )

    for root in (bucket, tmp_path):
        run_cli("prepare", "youtube_vis", "--source", root / "source", "--data_dir", root / "data")
        settings = {"data__name": "youtube_vis", "data__cache_dir": tmp_path / "cache"}
        command = get_command(root / "data", root / "run", eval__runs=1, **settings)
        run_cli(*command)
        assert "finished" in run_cli(*command)
        for _ in range(2):
            run_cli("eval", *command[1:], "--save_predictions")
        assert "mean J" in run_cli("report", root / "run").replace("Mean", "mean")

    for name in ("model/model.safetensors", "metrics.json", "earlier_evaluations/1/episodes.json"):
        assert (bucket / "run" / name).read_bytes() == (tmp_path / "run" / name).read_bytes()
    for name, data in read_tree(tmp_path / "run/predictions").items():
        assert (bucket / "run/predictions" / name).read_bytes() == data
    assert len(list((bucket / "run/tensorboard").iterdir())) == 1
    assert len(list((tmp_path / "cache").glob("*.tfrecord-00000-of-00001"))) == 1
    assert json.loads((bucket / "run/model/config.json").read_text())["training"]["steps"] == 4


def test_renewed_lease_is_refused_and_an_abandoned_one_is_taken_over(bucket):
    (bucket / ".lock").write_text("a run that SIGKILL ended")
    with locking.lock_workdir(bucket) as check_ownership:
        with pytest.raises(InputError, match="Another process"), locking.lock_workdir(bucket):
            pass
        check_ownership()
    assert not (bucket / ".lock").exists()


def test_run_that_lost_its_lease_notices_and_leaves_it(bucket, monkeypatch):
    monkeypatch.setattr(threading.Thread, "run", lambda _: None)  # As in a suspended process.
    with locking.lock_workdir(bucket) as check_ownership:
        (bucket / ".lock").write_text("another run")
        with pytest.raises(InputError, match="Another process"):
            check_ownership()
    assert (bucket / ".lock").read_text() == "another run"
