"""Estimates a training step on a number of accelerators, by compiling it for as many CPU devices.

python scripts/estimate_scaling.py youtube_vis:multigrid 64 train.batch_size=64
"""

import argparse

import jax

from mmc_jax.benchmark.abstract_step import count_collective_bytes, create_abstract_step
from mmc_jax.benchmark.flops import count_flops
from mmc_jax.cli.benchmark import get_settings
from mmc_jax.cli.config_files import load_config
from mmc_jax.layers.computation import use_platform
from mmc_jax.training.sharding import check_batch_size, create_mesh


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", metavar="FILE[:VARIANT]")
    parser.add_argument("device_count", type=int)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    arguments = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", arguments.device_count)
    config = load_config(arguments.config, dict(x.split("=", 1) for x in arguments.overrides))
    mesh = create_mesh(config.mesh.shard_count)
    check_batch_size(config.train.batch_size, mesh.size, config.train.accumulation_steps)
    step, step_arguments = create_abstract_step(get_settings(config), mesh)
    with use_platform("tpu"):
        compiled = step.lower(*step_arguments).compile({"xla_backend_optimization_level": 0})
    memory = compiled.memory_analysis()
    assert memory is not None
    print("Per device and step:")
    print(f"  {count_flops(step, *step_arguments) / mesh.size / 1e9:,.0f} GFLOP")
    print(f"  {memory.argument_size_in_bytes / 1e6:,.0f} MB of variables and inputs")
    print(f"  {memory.temp_size_in_bytes / 1e6:,.0f} MB of activations")
    for kind, byte_count in count_collective_bytes(compiled).items():
        print(f"  {byte_count / 1e6:,.1f} MB from {kind}")


if __name__ == "__main__":
    main()
