"""Running `main.py` as one or several processes on loopback."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from mmc_jax.data_pipelines.tensorflow_runtime import tf
from mmc_jax.training.checkpoints import list_steps
from tests.support import ROOT

TIMEOUT_SECONDS = 180


def get_command(data_directory, workdir, **overrides):
    settings = {
        "data.data_dir": data_directory,
        "model.dropout_rate": 0.1,
        "train.batch_size": 4,
        "train.shots": 2,
        "train.steps": 4,
        "train.log_every_steps": 1,
        "train.checkpoint_every_steps": 2,
    } | {key.replace("__", "."): value for key, value in overrides.items()}
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    return ["train", "--config=configs/quickstart.py", f"--workdir={workdir}", *flags]


def read_summaries(workdir, tag):
    events = EventAccumulator(str(workdir / "tensorboard"), {"tensors": 0}).Reload()
    return [tf.make_ndarray(event.tensor_proto) for event in events.Tensors(tag)]


class Process(subprocess.Popen):
    def __init__(self, arguments, device_count):
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(device_count)}
        command = [sys.executable, "main.py", *map(str, arguments)]
        super().__init__(command, cwd=ROOT, env=environment, stdout=self._log, stderr=self._log)

    def read_output(self):
        self._log.seek(0)
        return self._log.read()

    def expect_status(self, expected):
        assert self.wait(TIMEOUT_SECONDS) == expected, self.read_output()
        return self.read_output()


@contextmanager
def start_processes(*commands, device_count=1):
    """Several commands form a cluster. Its explicit coordinator turns cluster detection off."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        coordinator = f"127.0.0.1:{server.getsockname()[1]}"
    flags = ["--distributed", f"--coordinator={coordinator}", f"--process_count={len(commands)}"]
    processes = [
        Process([*x, *flags, f"--process_index={i}"] if len(commands) > 1 else x, device_count)
        for i, x in enumerate(commands)
    ]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


def run_processes(*commands, device_count=1, status=0):
    with start_processes(*commands, device_count=device_count) as processes:
        return [process.expect_status(status) for process in processes]


def get_latest_step(workdir):
    return max(list_steps(workdir), default=0)


def wait_for_new_checkpoint(workdir, processes):
    step, deadline = get_latest_step(workdir), time.monotonic() + TIMEOUT_SECONDS
    while get_latest_step(workdir) <= step:
        for process in processes:
            assert process.poll() is None and time.monotonic() < deadline, process.read_output()
        time.sleep(0.05)
