"""Every setting and its default, which is the MMC paper's recipe for YouTube-VIS."""

from ml_collections import ConfigDict, config_dict


def get_config(variant: str = "multigrid") -> ConfigDict:
    config = ConfigDict()
    config.seed = 0  # Seeds initialisation, training episodes, augmentation and dropout.
    config.dtype = "float32"

    config.model = model = ConfigDict()
    model.variant = variant  # baseline (HSNet), query, stacked or multigrid.
    model.backbone = "resnet50"  # resnet50, resnet101, vgg16 or resnet_tiny.
    model.backbone_weights = "imagenet"  # imagenet, random, a file or a Hugging Face id.
    model.channels = (16, 64, 128)  # Of the squeeze layers; the last is also the decoder's.
    model.clip_length = 5  # Query frames per episode, and per clip at inference.
    model.equations = "default"  # default, or printed for the paper's equations as printed.
    model.head_count = 8
    model.memory_size = 20
    model.iterations = 3
    model.hidden_channels = 512
    model.dropout_rate = 0.1
    model.pixel_self_attention = False

    config.data = data = ConfigDict()
    data.name = "youtube_vis"  # youtube_vis or generated_videos.
    data.data_dir = ""  # The --data_dir of `prepare`. Generated videos default to WORKDIR/data.
    data.fold = 1
    data.image_size = (241, 425)  # Height, width.
    data.resize_mode = "letterbox"  # letterbox or stretch.
    data.max_rotation_degrees = 15.0
    data.flip_probability = 0.5

    config.train = train = ConfigDict()
    train.init_from = "scratch"  # scratch or a model directory.
    train.batch_size = 4  # Global, across all devices.
    train.shots = 1
    train.epochs = 50
    train.episodes_per_class = 100  # In one epoch.
    train.steps = config_dict.placeholder(int)  # Overrides the count derived from the epochs.
    train.learning_rate = 1e-3
    train.weight_decay = 1e-4
    train.log_every_steps = 20
    train.image_every_steps = 500
    train.checkpoint_every_steps = 200

    config.eval = evaluation = ConfigDict()
    evaluation.split = "test"  # test (the fold's unseen classes) or train.
    evaluation.protocol = "danet"  # danet or original.
    evaluation.shots = 5
    evaluation.runs = 5  # Independent draws of the supports.
    evaluation.seed = 0
    evaluation.voting = "peak"  # peak or mean.
    return config
