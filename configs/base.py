"""Every few-shot setting. The defaults are the MMC paper's recipe for YouTube-VIS."""

from ml_collections import ConfigDict, config_dict


def get_shared_config(task: str) -> ConfigDict:
    """Returns the settings that mean the same for every task."""
    config = ConfigDict()
    config.task = task  # fewshot or referring.
    config.seed = 0  # Seeds initialisation, training episodes, augmentation and dropout.
    config.dtype = "float32"  # Or bfloat16, for the operands of matrix products.

    config.mesh = mesh = ConfigDict()
    # Devices that share one copy of the weights and the optimiser state. 1 is data parallelism,
    # and -1 shards them over all devices.
    mesh.shard_count = 1

    config.data = data = ConfigDict()
    data.data_dir = ""  # The --data_dir of `prepare`. Generated videos default to WORKDIR/data.
    data.cache_dir = ""  # For copies of a bucket's shards. The default is ~/.cache/mmc_jax/shards.

    config.train = train = ConfigDict()
    train.batch_size = 4  # Global, across all devices.
    # Parts in which a batch is processed. 0 is one episode per device on CPU, and otherwise 1.
    train.accumulation_steps = 0
    train.rematerialize = False  # Recomputes activations for the gradient, to save memory.
    train.steps = config_dict.placeholder(int)  # Overrides the count derived from the epochs.
    train.log_every_steps = 20
    train.image_every_steps = 500
    train.checkpoint_every_steps = 200
    train.eval_every_steps = 0  # Runs the `eval` protocol for TensorBoard. 0 means never.
    return config


def get_config(variant: str = "multigrid") -> ConfigDict:
    config = get_shared_config("fewshot")

    config.model = model = ConfigDict()
    model.variant = variant  # baseline (HSNet), query, stacked, multigrid or matching.
    model.backbone = (
        "resnet50"  # resnet50, resnet101, vgg16, resnet_tiny; for matching, dinov2_SIZE.
    )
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
    model.dynamic_backbone = "none"  # For actions: x3d_m, or x3d_tiny beside resnet_tiny.
    model.dynamic_weights = ""  # A file such as X3D_M.pyth, or random.
    model.window_length = 16  # Frames that the dynamic backbone sees.

    # Recorded in the model directory, and used by `segment`. They do not affect training.
    config.stages = stages = ConfigDict()
    stages.refine = False
    stages.track = False
    stages.sam_size = "tiny"  # tiny, small, base-plus or large.

    data = config.data
    data.name = "youtube_vis"  # youtube_vis, coco, a2d, or generated_videos, _motion or _looks.
    data.fold = config_dict.placeholder(int)
    data.fold = 1  # None holds out no class.
    data.holdout_modulus = 0  # Images whose id it divides are for evaluation only. 0 means none.
    data.image_size = (241, 425)  # Height, width.
    data.resize_mode = "letterbox"  # letterbox or stretch.
    data.max_rotation_degrees = 15.0
    data.flip_probability = 0.5
    data.absent_probability = 0.0  # Of a training query that does not show the class.

    train = config.train
    train.init_from = "scratch"  # scratch or a model directory.
    train.shots = 1
    train.min_mask_share = 0.0  # Masks that cover less of their frame are left out.
    train.epochs = 50
    train.episodes_per_class = 100  # In one epoch.
    train.learning_rate = 1e-3
    train.schedule = "constant"  # constant or cosine.
    train.weight_decay = 1e-4
    train.dice_weight = 0.0
    train.feature_cache_gigabytes = 0.0  # For frozen features. It helps only without augmentation.

    config.eval = evaluation = ConfigDict()
    evaluation.split = "test"  # test (the fold's unseen classes) or train.
    evaluation.protocol = "danet"  # danet, original, or segment for the model with its stages.
    evaluation.shots = 5
    evaluation.runs = 5  # Independent draws of the supports.
    evaluation.episode_count = 0  # Class-balanced episodes per run. 0 makes every video a query.
    evaluation.redraw_supports = False  # For each query video, instead of once per class.
    evaluation.training_supports = False  # From the images that data.holdout_modulus keeps.
    evaluation.min_mask_share = 0.0
    evaluation.seed = 0
    evaluation.voting = "peak"  # peak or mean.
    evaluation.quality = "default"  # fast, default or accurate, for the segment protocol.
    return config
