import jax
import numpy as np
import pytest
from flax import nnx

from mmc_jax.layers.dropout import DropoutKeys
from mmc_jax.models.architecture import Architecture
from mmc_jax.models.mmc_decoder import MmcDecoder, get_level_schedule
from mmc_jax.weights.torch_layout import get_tensor_shapes, load_tensors
from tests.models.reference_decoder import ReferenceDecoder

STACKED_VISITS = [0, 1, 2, 0, 1, 2, 0, 1, 2]
MULTIGRID_VISITS = [0, 1, 2, 1, 0, 1, 2]
CHANNELS = 16  # Not a multiple of 6, so the position code is padded.


def create_decoder(**settings):
    architecture = Architecture(
        channels=(4, 4, CHANNELS), head_count=4, memory_size=5, hidden_channels=7, **settings
    )
    abstract = nnx.eval_shape(lambda: MmcDecoder(architecture, rngs=nnx.Rngs(0)))
    rng = np.random.default_rng(0)
    weights = {
        name: rng.normal(0, 0.3 if name.endswith("weight") and len(shape) > 1 else 1, shape)
        for name, shape in get_tensor_shapes(abstract).items()
    }
    return load_tensors(abstract, weights, "test"), weights


def create_levels():
    rng = np.random.default_rng(1)
    return [rng.normal(size=(2, 3, *size, CHANNELS)) for size in ((2, 3), (3, 5), (6, 9))]


decode = jax.jit(MmcDecoder.__call__)


@pytest.mark.parametrize(
    ("variant", "equations", "self_attention", "visits"),
    [
        ("query", "default", False, STACKED_VISITS),
        ("query", "printed", False, STACKED_VISITS),
        ("stacked", "default", False, STACKED_VISITS),
        ("stacked", "printed", False, STACKED_VISITS),
        ("multigrid", "default", False, MULTIGRID_VISITS),
        ("multigrid", "default", True, MULTIGRID_VISITS),
        ("multigrid", "printed", False, MULTIGRID_VISITS * 3),
    ],
)
def test_decoder_equals_numpy_reference(variant, equations, self_attention, visits):
    settings = {"variant": variant, "equations": equations, "pixel_self_attention": self_attention}
    decoder, weights = create_decoder(**settings)
    reference = ReferenceDecoder(weights, head_count=4, printed=equations == "printed")
    levels = create_levels()

    actual = decode(decoder, levels)

    assert list(get_level_schedule(Architecture(**settings))) == visits
    for index in range(2):
        clip = [level[index] for level in levels]
        if variant == "query":
            expected = reference.decode_queries(clip, visits)
        else:
            expected = reference.decode_pixels(clip, visits, self_attention)
        assert expected.std(axis=(0, 1, 2)).mean() > 0.01  # The pixels have not collapsed.
        np.testing.assert_allclose(actual[index], expected, atol=1e-4, rtol=1e-4)


def test_printed_layers_hold_only_three_square_matrices():
    _, weights = create_decoder(variant="stacked", equations="printed")
    shapes = {name: x.shape for name, x in weights.items() if name.startswith("layers.0.")}
    assert shapes == {
        f"layers.0.cross_attention.{role}.weight": (CHANNELS, CHANNELS)
        for role in ("query", "key", "value")
    }


@jax.jit
def decode_with_dropout(decoder, levels, seed):
    return decoder(levels, DropoutKeys(jax.random.split(jax.random.key(seed), len(levels[0]))))


def test_dropout_depends_on_the_key_and_is_off_without_one():
    decoder, _ = create_decoder(variant="stacked", iterations=1)
    levels = create_levels()
    first, repeated, other = (decode_with_dropout(decoder, levels, seed) for seed in (0, 0, 1))
    np.testing.assert_array_equal(first, repeated)
    assert not np.allclose(first, other, atol=0.01)
    assert not np.allclose(first, decode(decoder, levels), atol=0.01)
