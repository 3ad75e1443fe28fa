import numpy as np
import pytest

from mmc_jax.weights.tensor_files import read_tensors, write_tensors
from tests.support import run_python

WRITE_BEYOND_LIMIT = """
import resource, sys, pathlib, numpy
from mmc_jax.weights.tensor_files import write_tensors
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
try:
    write_tensors(pathlib.Path(sys.argv[1]), {"a": numpy.zeros(100_000, numpy.float32)})
except OSError as error:
    print(error)
"""


@pytest.mark.parametrize("name", ["a.safetensors", "a.pt"])
def test_failed_write_is_an_os_error_and_keeps_the_earlier_file(name, tmp_path):
    if name.endswith(".pt"):
        pytest.importorskip("torch")
    expected = np.arange(6, dtype=np.float32).reshape(2, 3).T
    write_tensors(path := tmp_path / name, {"a": expected})
    assert "too large" in run_python("-B", "-c", WRITE_BEYOND_LIMIT, path)
    np.testing.assert_array_equal(read_tensors(path)["a"], expected)
    (tmp_path / "plain").touch()
    assert {x.stat().st_mode for x in tmp_path.iterdir()} == {path.stat().st_mode}
