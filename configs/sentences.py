"""A small MUTR or SOC on generated videos of look-alike discs. It needs no download.

python main.py train --config=configs/sentences.py:mutr --workdir=runs/sentences
"""

from ml_collections import ConfigDict

from mmc_jax.configs import mevis


def get_config(variant: str = "mutr") -> ConfigDict:
    config = mevis.get_config(variant)
    model, data, train = config.model, config.data, config.train
    model.backbone = "video_swin_tiny"
    model.text_encoder = "roberta_tiny"
    model.backbone_weights = model.text_weights = "random"
    model.channels = 32
    model.head_count = 2
    model.hidden_channels = 64
    model.encoder_layers = model.decoder_layers = model.temporal_layers = 1
    model.query_count = 1  # Two untrained queries share the answers, and ignore left and right.
    model.dropout_scale = 0.0

    data.name = "generated_sentences"
    data.clip_length = 3
    data.short_sides = (64,)
    data.max_side = config.eval.short_side = 64
    data.crop_probability = data.color_probability = 0.0

    train.init_from = "scratch"
    train.batch_size = 8
    train.accumulation_steps = 1
    train.epochs = 6 if variant == "mutr" else 3
    train.learning_rate = train.backbone_learning_rate = train.text_learning_rate = 2e-3
    train.schedule = "cosine"
    config.eval.sub_video_length = data.clip_length
    return config
