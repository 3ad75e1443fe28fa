"""A small MMC on generated videos. It needs no download and learns in minutes on a CPU.

Variants: baseline (HSNet), query, stacked, multigrid.

    python main.py train --config=configs/quickstart.py --workdir=runs/quickstart
"""

from ml_collections import ConfigDict

from mmc_jax.configs import base


def get_config(variant: str = "multigrid") -> ConfigDict:
    config = base.get_config(variant)
    config.model.backbone = "resnet_tiny"
    config.model.backbone_weights = "random"
    config.model.channels = (8, 16, 32)
    config.model.clip_length = 2
    config.model.head_count = 2
    config.model.memory_size = 8
    config.model.iterations = 2
    config.model.hidden_channels = 64
    config.model.dropout_rate = 0.0

    config.data.name = "generated_videos"
    config.data.image_size = (48, 64)

    config.train.batch_size = 8
    config.train.accumulation_steps = 1
    config.train.epochs = 3
    config.train.learning_rate = 2e-3
    config.train.image_every_steps = 100

    config.eval.protocol = "original"
    return config
