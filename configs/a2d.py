"""The MMC paper's actor/action recipe, on this project's four-fold split of A2D.

Variants: static (the paper's Baseline), static_dynamic (Baseline++), multigrid (MMC).

    python main.py train --config=configs/a2d.py --workdir=runs/a2d_1 \\
        --config.data.data_dir=data --config.model.dynamic_weights=X3D_M.pyth
"""

from ml_collections import ConfigDict

from mmc_jax.configs import base
from mmc_jax.errors import check_choice

VARIANTS = {"static": "baseline", "static_dynamic": "baseline", "multigrid": "multigrid"}


def get_config(variant: str = "multigrid") -> ConfigDict:
    check_choice("The variant", variant, VARIANTS)
    config = base.get_config(VARIANTS[variant])
    config.model.clip_length = 1
    config.model.dynamic_backbone = "none" if variant == "static" else "x3d_m"
    config.data.name = "a2d"
    config.train.epochs = 70
    config.eval.protocol = "original"
    config.eval.redraw_supports = True
    return config
