import jax
import numpy as np
import pytest
from flax import nnx

from mmc_jax.errors import InputError
from mmc_jax.models.sam2.memory import MemoryEntry, create_memory
from mmc_jax.models.sam2.model import Sam2
from mmc_jax.weights.tensor_names import SAM2_NAMES
from mmc_jax.weights.torch_layout import get_tensor_shapes


@pytest.fixture(scope="module")
def abstract_model():
    return nnx.eval_shape(lambda: Sam2("tiny", rngs=nnx.Rngs(0)))


def test_every_variable_has_its_own_tensor_name(abstract_model):
    assert len(get_tensor_shapes(abstract_model, SAM2_NAMES)) == len(
        jax.tree.leaves(abstract_model)
    )


def test_tracking_keeps_the_shape_of_the_memory_on_a_wide_frame(abstract_model):
    def track(model, image, memory):
        prediction = model.predict_from_memory(model.encode_image(image), memory, 1)
        return prediction.logits, memory.add_tracked_frame(prediction.entry, 1)

    memory = create_memory(3, (4, 6), recent_slots=2)
    logits, updated = jax.eval_shape(track, abstract_model, np.zeros((1, 64, 96, 3), "f"), memory)
    assert logits.shape == (3, 16, 24)
    assert updated == jax.eval_shape(lambda: memory)


def test_memory_evicts_the_oldest_frame_and_rounds_maps_to_bfloat16():
    memory = create_memory(1, (1, 1), recent_slots=2)
    for frame in (4, 5, 6):
        entry = MemoryEntry(np.full((1, 1, 1, 64), frame + 0.001), np.full((1, 256), frame))
        memory = memory.add_tracked_frame(entry, frame)
    assert memory.recent_maps.values[0, :, 0, 0, 0].tolist() == [6, 5]
    assert memory.recent_maps.get_ages(7, 1).tolist() == [[1, 2]]
    assert memory.recent_pointers.is_filled.sum() == 3
    assert not memory.prompt_maps.is_filled.any()


def test_unsupported_input_size_is_refused(abstract_model):
    with pytest.raises(InputError, match="multiples of 32"):
        abstract_model.encode_image(np.zeros((1, 64, 80, 3)))
