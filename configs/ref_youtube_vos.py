"""mevis.py on Ref-YouTube-VOS. As in MUTR's code, each video is run whole."""

from ml_collections import ConfigDict

from mmc_jax.configs import mevis


def get_config(variant: str = "mutr") -> ConfigDict:
    config = mevis.get_config(variant)
    config.data.name = "ref_youtube_vos"
    config.eval.split = "valid"
    config.eval.sampling = "continuous"
    config.eval.sub_video_length = 256
    return config
