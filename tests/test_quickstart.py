import json

import numpy as np
import pytest
from PIL import Image

from mmc_jax import Segmenter
from mmc_jax.data_pipelines import generated_videos


@pytest.mark.usefixtures("optimized_programs")
def test_quickstart_learns_to_segment_unseen_classes(tmp_path, run_cli):
    arguments = "--config=configs/quickstart.py", "--workdir", tmp_path
    run_cli("train", *arguments)
    run_cli("eval", *arguments, "--config.eval.runs=1")
    result = json.loads((tmp_path / "metrics.json").read_text())
    assert result["metrics"]["mean_j"]["mean"] > 70
    assert result["evaluation"]["classes_seen_in_training"] == []

    example = tmp_path / "example"
    generated_videos.write_example(example)
    segmenter = Segmenter.from_pretrained(tmp_path / "model")
    predicted = np.array(list(segmenter.segment_video(example / "video", example / "support")))
    truth = np.array([Image.open(path) for path in sorted((example / "truth").iterdir())])
    assert (predicted & truth).sum() / (predicted | truth).sum() > 0.7
