"""mevis.py on Ref-DAVIS17. As in MUTR's code, videos run in consecutive clips of 64 frames."""

from ml_collections import ConfigDict

from mmc_jax.configs import mevis


def get_config(variant: str = "mutr") -> ConfigDict:
    config = mevis.get_config(variant)
    config.data.name = "ref_davis"
    config.eval.split = "valid"
    config.eval.sampling = "continuous"
    config.eval.sub_video_length = 64
    return config
