"""Fine-tuning the pretrained model's head on your own classes.

The variant is the layout that `prepare` read: coco, youtube_vis or davis.

    python main.py train --config=configs/own_classes.py:coco --workdir=runs/own \\
        --config.data.data_dir=data
"""

from ml_collections import ConfigDict

from mmc_jax.configs import coco
from mmc_jax.errors import check_choice


def get_config(variant: str = "coco") -> ConfigDict:
    check_choice("The variant", variant, ("coco", "youtube_vis", "davis"))
    config = coco.get_config()
    config.data.name = variant
    config.train.init_from = "pretrained"
    config.train.steps = 200
    config.train.learning_rate = 5e-4
    config.train.feature_cache_gigabytes = 2.0
    config.eval.training_supports = True
    config.eval.episode_count = 40
    return config
