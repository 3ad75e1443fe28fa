"""The model directory of MUTR or SOC, and conversion from and to their checkpoints."""

import dataclasses
import re
from dataclasses import dataclass
from pathlib import Path

from mmc_jax.errors import InputError
from mmc_jax.files import report_malformed_file, stage_outputs, write_json
from mmc_jax.models.referring.architecture import ReferringArchitecture
from mmc_jax.models.referring.network import ReferringNetwork
from mmc_jax.models.referring.variants import create_abstract_network
from mmc_jax.storage import is_file
from mmc_jax.tasks.referring_preprocessing import ReferringPreprocessing
from mmc_jax.tasks.tokenizer import Tokenizer
from mmc_jax.weights.hub import download_file
from mmc_jax.weights.model_config import (
    CONFIG_FILENAME,
    FORMAT_VERSION,
    REFERRING_TASK,
    TrainingRecord,
    read_config_content,
)
from mmc_jax.weights.model_directory import WEIGHTS_FILENAME
from mmc_jax.weights.referring_names import get_renames
from mmc_jax.weights.tensor_files import is_safetensors, read_tensors, write_tensors
from mmc_jax.weights.torch_layout import (
    Shapes,
    Tensors,
    check_tensors,
    get_tensor_shapes,
    load_tensors,
)

TOKENIZER_FILENAME = "tokenizer.json"
FILENAMES = (WEIGHTS_FILENAME, TOKENIZER_FILENAME, CONFIG_FILENAME)
ROBERTA_REPOSITORY = "FacebookAI/roberta-base"
# Duplicates and constant buffers.
_IGNORED_NAMES = r"transformer\.decoder\.bbox_embed\..*|.*\.(relative_position_index|position_ids)"


@dataclass(frozen=True)
class ReferringConfig:
    architecture: ReferringArchitecture
    preprocessing: ReferringPreprocessing
    training: TrainingRecord


@dataclass(frozen=True)
class StoredReferringModel:
    config: ReferringConfig
    tensors: Tensors  # With PyTorch's names and layouts.
    tokenizer_definition: str
    source: str

    def build_model(self) -> ReferringNetwork:
        return build_network(self.config.architecture, self.tensors, self.source)

    def build_tokenizer(self) -> Tokenizer:
        tokenizer = Tokenizer(
            self.tokenizer_definition, f"The {TOKENIZER_FILENAME} of {self.source}"
        )
        if tokenizer.vocabulary_size > (size := self.config.architecture.vocabulary_size):
            raise InputError(
                f"The tokenizer of {self.source} has {tokenizer.vocabulary_size} tokens, but its "
                f"text encoder only {size}. Use the tokenizer that it was trained with."
            )
        return tokenizer

    def save(self, directory: Path, *, overwrite: bool) -> None:
        header = {"format_version": FORMAT_VERSION, "task": REFERRING_TASK}
        with stage_outputs(directory, FILENAMES, overwrite=overwrite) as staging:
            write_tensors(staging / WEIGHTS_FILENAME, self.tensors)
            (staging / TOKENIZER_FILENAME).write_bytes(self.tokenizer_definition.encode())
            write_json(staging / CONFIG_FILENAME, header | dataclasses.asdict(self.config))


def get_network_shapes(architecture: ReferringArchitecture) -> Shapes:
    return get_tensor_shapes(create_abstract_network(architecture), get_renames(architecture))


def build_network(
    architecture: ReferringArchitecture, tensors: Tensors, source: object
) -> ReferringNetwork:
    return load_tensors(
        create_abstract_network(architecture), tensors, source, get_renames(architecture)
    )


def load_referring_model(directory: Path) -> StoredReferringModel:
    content = read_config_content(directory, REFERRING_TASK)
    with report_malformed_file(directory / CONFIG_FILENAME, "the settings of a text model"):
        config = ReferringConfig(
            ReferringArchitecture(**content["architecture"]),
            ReferringPreprocessing(**content["preprocessing"]),
            TrainingRecord(**content["training"]),
        )
    if not is_file(path := directory / TOKENIZER_FILENAME):
        raise InputError(f"{path} does not exist. Copy the whole model directory.")
    tensors = read_tensors(directory / WEIGHTS_FILENAME)
    return StoredReferringModel(config, tensors, read_tokenizer(path), str(directory))


def read_tokenizer(path: Path | None = None) -> str:
    """Without `path`, returns RoBERTa's."""
    path = path or download_file(ROBERTA_REPOSITORY, filename=TOKENIZER_FILENAME)[0]
    with report_malformed_file(path, "a tokenizer in UTF-8"):
        return path.read_bytes().decode("utf-8-sig")


def adapt_checkpoint(
    tensors: Tensors, architecture: ReferringArchitecture
) -> tuple[Tensors, ReferringArchitecture]:
    """Drops the tensors that have no effect, and reads the class and token counts from the rest."""
    ignored = _IGNORED_NAMES + (
        r"|text_encoder\.pooler\..*" if architecture.variant == "mutr" else ""
    )
    tensors = {name: x for name, x in tensors.items() if not re.fullmatch(ignored, name)}
    names = {
        "class_count": "class_embed.0.weight",
        "vocabulary_size": "text_encoder.embeddings.word_embeddings.weight",
    }
    counts = {
        key: len(tensors[name])
        for key, name in names.items()
        if name in tensors and tensors[name].ndim
    }
    return tensors, dataclasses.replace(architecture, **counts)  # type: ignore[arg-type]


def import_checkpoint(
    path: Path, architecture: ReferringArchitecture, preprocessing: ReferringPreprocessing
) -> StoredReferringModel:
    tensors, architecture = adapt_checkpoint(read_tensors(path), architecture)
    check_tensors(tensors, get_network_shapes(architecture), path)
    training = TrainingRecord(None, checkpoint=f"converted from {path.name}")
    config = ReferringConfig(architecture, preprocessing, training)
    own_tokenizer = path.with_name(TOKENIZER_FILENAME)
    is_pretrained = architecture.text_encoder == "roberta_base"
    return StoredReferringModel(
        config, tensors, read_tokenizer(None if is_pretrained else own_tokenizer), str(path)
    )


def export_checkpoint(model: StoredReferringModel, path: Path) -> None:
    """Writes the tensors under the key that the reference code reads, with its duplicates."""
    duplicates = {
        f"transformer.decoder.{name}": x
        for name, x in model.tensors.items()
        if name.startswith("bbox_embed.")
    }
    key = "model" if model.config.architecture.variant == "mutr" else "model_state_dict"
    write_tensors(path, model.tensors | duplicates, None if is_safetensors(path) else key)
