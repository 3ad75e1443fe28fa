"""A small actor/action model on generated clips whose actors differ only in how they move.

It has the variants of a2d.py, and needs no download. With data.name=generated_looks, the actors
differ in colour instead.

    python main.py train --config=configs/motion.py:static_dynamic --workdir=runs/motion
"""

from ml_collections import ConfigDict

from mmc_jax.configs import a2d, quickstart


def get_config(variant: str = "multigrid") -> ConfigDict:
    recipe = a2d.get_config(variant)
    config = quickstart.get_config(recipe.model.variant)
    config.model.clip_length = 1
    config.model.dynamic_backbone = "none" if variant == "static" else "x3d_tiny"
    config.model.dynamic_weights = "random"
    config.model.window_length = 8
    config.data.name = "generated_motion"
    # Without augmentation, the features can be cached.
    config.data.max_rotation_degrees = 0.0
    config.data.flip_probability = 0.0
    config.train.feature_cache_gigabytes = 1.0
    config.eval.redraw_supports = True
    return config
