"""The recipe of the pretrained model: a matching head on frozen DINOv2, trained on COCO images.

python main.py train --config=configs/coco.py --config.data.data_dir=data --workdir=runs/coco
"""

from ml_collections import ConfigDict

from mmc_jax.configs import base


def get_config(variant: str = "matching") -> ConfigDict:
    config = base.get_config(variant)
    config.model.backbone = "dinov2_small"
    config.model.backbone_weights = "facebook/dinov2-small"
    config.model.channels = (48, 48, 48)
    config.model.clip_length = 1
    config.stages.refine = True
    config.stages.track = True

    config.data.name = "coco"
    config.data.fold = None
    config.data.holdout_modulus = 5
    config.data.image_size = (448, 448)
    config.data.resize_mode = "stretch"
    # Without augmentation, an image's features can be cached.
    config.data.max_rotation_degrees = 0.0
    config.data.flip_probability = 0.0
    config.data.absent_probability = 0.25

    config.train.batch_size = 8
    config.train.accumulation_steps = 1
    config.train.epochs = 1
    config.train.episodes_per_class = 100
    config.train.min_mask_share = 0.004  # About four patches.
    config.train.learning_rate = 3e-3
    config.train.schedule = "cosine"
    config.train.weight_decay = 0.05
    config.train.dice_weight = 0.5
    config.train.feature_cache_gigabytes = 8.0

    config.eval.protocol = "segment"
    config.eval.shots = 1
    config.eval.runs = 1
    config.eval.episode_count = 300
    config.eval.voting = "mean"
    return config
