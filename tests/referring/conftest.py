import pytest

from mmc_jax.data_pipelines import generated_sentences
from tests.referring.support import create_text_model


@pytest.fixture(scope="session")
def text_model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("text_model")
    create_text_model("mutr").save(directory, overwrite=False)
    return directory


@pytest.fixture
def mevis_source(tmp_path):
    """Has two videos in each split. `valid` has no masks."""
    counts = {"train": 2, "valid_u": 2, "valid": 2}
    generated_sentences.write_dataset(tmp_path / "mevis", counts)
    return tmp_path / "mevis"
