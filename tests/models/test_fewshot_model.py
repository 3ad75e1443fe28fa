import math

import jax
import numpy as np
import pytest
from flax import nnx

from mmc_jax.errors import InputError
from mmc_jax.models import hypercorrelation
from mmc_jax.models.architecture import Architecture
from mmc_jax.models.factory import TRAINABLE
from mmc_jax.weights.model_directory import create_abstract_model


def count_parameters(node):
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(node))


@pytest.mark.parametrize(
    ("backbone", "expected"),
    [("resnet50", 2_573_794), ("resnet101", 2_587_394), ("vgg16", 2_570_018)],
)
def test_hsnet_has_the_published_parameter_count(backbone, expected):
    model = create_abstract_model(Architecture("baseline", backbone))
    assert count_parameters(nnx.state(model, TRAINABLE)) == expected


def test_each_block_has_the_published_parameter_count():
    model = create_abstract_model(Architecture("baseline"))
    squeeze, head = model.squeeze, model.head
    blocks = [
        *squeeze.encoders,
        *squeeze.mixers,
        (head.conv1, head.conv2),
        (head.conv3, head.conv4),
    ]
    expected = [167_584, 171_520, 202_688, 886_272, 886_272, 221_376, 38_082]
    assert [count_parameters(block) for block in blocks] == expected


@pytest.mark.parametrize(
    ("square_upsampling", "logit_size"), [(False, (62, 108)), (True, (108, 108))]
)
def test_grid_sizes_at_the_recipe_size(square_upsampling, logit_size):
    def run(model, images):
        features = model.encode(images)
        support = hypercorrelation.create_support(features, images[..., 0])
        levels = model.compare(model.encode(images[None]), support)
        return levels, model.decode(levels)

    model = create_abstract_model(Architecture("baseline", square_upsampling=square_upsampling))
    levels, logits = jax.eval_shape(run, model, np.zeros((1, 241, 425, 3), np.float32))
    assert [level.shape[2:4] for level in levels] == [(8, 14), (16, 27), (31, 54)]
    assert logits.shape == (1, 1, 2, *logit_size)


def test_vgg_rejects_exactly_the_sides_with_unequal_squeezed_grids():
    model = create_abstract_model(Architecture("baseline", "vgg16"))
    rejected = []
    for side in range(32, 600):
        try:
            model.check_image_size((400, side))
        except InputError as error:
            assert f"a side of {side}" in str(error)
            rejected.append(side)
    assert rejected == [*range(264, 288), *range(520, 544)]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"variant": "multgrid"}, "model.variant is 'multgrid'"),
        ({"channels": (16, 64, 126)}, "multiples of 4"),
        ({"head_count": 7}, "divisor"),
        ({"clip_length": 0}, "at least 1"),
        ({"variant": "query", "pixel_self_attention": True}, "pixel_self_attention"),
    ],
)
def test_invalid_architecture_names_the_setting(settings, message):
    with pytest.raises(InputError, match=message):
        Architecture(**settings)
