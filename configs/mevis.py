"""The MeViS 2024 winner's recipe, and every setting of a text model.

Variants: mutr (Swin-L), soc (Video Swin-B).

    python main.py train --config=configs/mevis.py --workdir=runs/mevis \\
        --config.data.data_dir=data --config.train.init_from=models/mutr_joint
"""

from ml_collections import ConfigDict

from mmc_jax.configs import base


def get_config(variant: str = "mutr") -> ConfigDict:
    is_soc = variant == "soc"
    config = base.get_shared_config("referring")
    config.seed = 42

    config.model = model = ConfigDict()
    model.variant = variant
    # resnet50, swin_t, swin_s, swin_b, swin_l, video_swin_t, video_swin_s or video_swin_b.
    model.backbone = "video_swin_b" if is_soc else "swin_l"
    model.text_encoder = "roberta_base"
    # With train.init_from=scratch: pretrained, random, a Hugging Face id or a file.
    model.backbone_weights = "pretrained"
    model.text_weights = "pretrained"
    model.channels = 256
    model.head_count = 8
    model.hidden_channels = 2048
    model.encoder_layers = 3 if is_soc else 4
    model.decoder_layers = 3 if is_soc else 4
    model.temporal_layers = 3
    model.query_count = 20 if is_soc else 5
    model.dropout_scale = 1.0  # Multiplies every dropout and drop-path rate.

    data = config.data
    data.name = "mevis"  # mevis, ref_youtube_vos, ref_davis or generated_sentences.
    data.clip_length = 5
    data.short_sides = (288, 320, 352, 392, 416, 448, 480, 512)  # Each step draws one.
    data.max_side = 640
    data.flip_probability = 0.5
    data.crop_probability = 0.5
    data.color_probability = 0.5

    train = config.train
    train.init_from = ""  # Required: a model directory from `convert`, or scratch.
    train.split = "train"
    train.epochs = 2
    train.learning_rate = 1e-4
    train.backbone_learning_rate = 6e-6
    train.text_learning_rate = 1e-5
    train.schedule = "step"  # step (a tenth in the second half), constant or cosine.
    train.weight_decay = 5e-4
    train.max_gradient_norm = 0.1

    # `convert` and `train` record the last three in the model directory, for `segment`.
    config.eval = evaluation = ConfigDict()
    evaluation.split = "valid_u"
    evaluation.sampling = "non_continuous"  # non_continuous, continuous or none.
    evaluation.sub_video_length = 30
    evaluation.short_side = 360  # The report's. MUTR's code uses 432.
    evaluation.max_side = 640 if is_soc else 0  # 0 means no limit.
    evaluation.normalize_text = True  # False leaves case and spaces as MUTR's code does.
    return config
