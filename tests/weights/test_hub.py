import os
import socket
import subprocess
import sys

from tests.support import ROOT


def test_unreachable_hub_gives_the_remedy_even_with_a_huge_timeout(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_CACHE": str(tmp_path),
            "HF_HUB_ETAG_TIMEOUT": str(10**10),
        }
        code = "from mmc_jax.weights.hub import download_file; download_file('a/b')"
        result = subprocess.run(
            [sys.executable, "-c", code],
            cwd=ROOT,
            env=os.environ | environment,
            capture_output=True,
            text=True,
        )
    assert "Retrying" not in result.stderr
    assert "OverflowError" not in result.stderr
    assert "copy the Hugging Face cache" in result.stderr.splitlines()[-1]
