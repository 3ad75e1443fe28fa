"""Loading DINOv2 and SAM 2.1 from their makers' Hugging Face repositories."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from flax import nnx

from mmc_jax.errors import check_choice
from mmc_jax.layers.initializers import create_abstract_module
from mmc_jax.models.dinov2 import DINOV2_SIZES, Dinov2
from mmc_jax.models.sam2.hiera import HIERA_SIZES
from mmc_jax.models.sam2.model import Sam2
from mmc_jax.weights.hub import download_file
from mmc_jax.weights.tensor_files import read_tensors
from mmc_jax.weights.tensor_names import DINOV2_NAMES, SAM2_NAMES, Renames
from mmc_jax.weights.torch_layout import Tensors, load_tensors


@dataclass(frozen=True)
class ModelFamily[M: nnx.Module]:
    create_model: Callable[..., M]
    sizes: Collection[str]
    repository_prefix: str
    renames: Renames
    unused_tensor: str  # It is in the files, but inference never reads it.

    def load(self, size: str, tensors: Tensors | None = None, source: object = None) -> M:
        """Loads the published weights, or else `tensors`, which messages attribute to `source`."""
        check_choice(f"The size of {self.repository_prefix}*", size, self.sizes)
        if tensors is None:
            source = repository = self.repository_prefix + size
            tensors = read_tensors(download_file(repository)[0])
        tensors = {name: x for name, x in tensors.items() if name != self.unused_tensor}
        return load_tensors(self.create_abstract_model(size), tensors, source, self.renames)

    def create_abstract_model(self, size: str) -> M:
        return create_abstract_module(lambda rngs: self.create_model(size, rngs=rngs))


DINOV2 = ModelFamily(
    Dinov2, DINOV2_SIZES, "facebook/dinov2-", DINOV2_NAMES, "embeddings.mask_token"
)
SAM2 = ModelFamily(
    Sam2, HIERA_SIZES, "facebook/sam2.1-hiera-", SAM2_NAMES, "no_memory_positional_encoding"
)
