"""The MMC paper's object recipe on YouTube-VIS, scored by the DANet protocol.

Variants: baseline (HSNet), query, stacked, multigrid. base.py lists the settings.

    python main.py train --config=configs/youtube_vis.py:stacked --workdir=runs/stacked_2 \\
        --config.data.data_dir=data --config.data.fold=2
"""

from ml_collections import ConfigDict

from mmc_jax.configs import base


def get_config(variant: str = "multigrid") -> ConfigDict:
    return base.get_config(variant)
