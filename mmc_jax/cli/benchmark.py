"""The `benchmark` command."""

from argparse import Namespace
from typing import Any

from ml_collections import ConfigDict

from mmc_jax.benchmark.measurement import Measurement
from mmc_jax.benchmark.referring_workloads import ReferringSettings
from mmc_jax.benchmark.suite import describe_devices, measure_work, run_isolated
from mmc_jax.benchmark.workloads import Settings, TrainingSettings
from mmc_jax.cli import experiment
from mmc_jax.cli.config_files import load_config
from mmc_jax.cli.fewshot import settings as fewshot_settings
from mmc_jax.cli.referring import settings as referring_settings
from mmc_jax.errors import InputError
from mmc_jax.files import write_json
from mmc_jax.weights.model_config import REFERRING_TASK

DEFAULT_CONFIGS = (
    *(f"youtube_vis:{variant}" for variant in ("baseline", "query", "stacked", "multigrid")),
    "coco",
    *(f"a2d:{variant}" for variant in ("static_dynamic", "multigrid")),
    "mevis:mutr",
    "mevis:soc",
)
ROW_FORMAT = "{:24}{:12}{:>10}{:>20}{:>10}{:>10}{:>9}"


def run(arguments: Namespace) -> None:
    if not 0 < arguments.mask_share <= 1:
        raise InputError(f"--mask_share is {arguments.mask_share}. Use a value in (0, 1].")
    names = [arguments.config] if arguments.config else DEFAULT_CONFIGS
    configs = {name: load_config(name, arguments.overrides) for name in names}
    settings = {name: get_settings(x, arguments.mask_share) for name, x in configs.items()}
    devices = run_isolated(describe_devices, configs[names[0]].dtype, arguments.seconds)
    matrix_rate = devices["matrix_flops_per_second"]
    print(
        "{device_count} x {device_kind}, on {host}, JAX {jax_version}, {dtype}.".format(**devices),
        f"One device multiplies matrices at {matrix_rate / 1e9:,.0f} GFLOP/s.\n",
    )
    print(ROW_FORMAT.format("Config", "Work", "Compile", "Steady", "Memory", "GFLOP/s", "Of peak"))

    rows: list[dict[str, Any]] = []
    for index, (name, config) in enumerate(configs.items()):
        for work in arguments.work:
            if not _is_timed(work, config, arguments):
                continue
            trace = arguments.trace and arguments.trace / f"{index}_{config.model.variant}_{work}"
            result = run_isolated(measure_work, work, settings[name], arguments.seconds, trace)
            device_count = devices["device_count"] if work == "training" else 1
            print(_format_row(name, work, result, device_count * matrix_rate), flush=True)
            rows.append({"config": name, "work": work} | result._asdict())
            if arguments.json:  # After every row, so that an interrupted run keeps its rows.
                inputs = {"overrides": arguments.overrides, "mask_share": arguments.mask_share}
                write_json(arguments.json, devices | inputs | {"rows": rows})


def _is_timed(work: str, config: ConfigDict, arguments: Namespace) -> bool:
    if config.task == REFERRING_TASK:
        # Its full training step needs more memory than most hosts have.
        return work != "tracking" and (work != "training" or bool(arguments.config))
    return work != "tracking" or config.stages.track or arguments.work == [work]


def get_settings(config: ConfigDict, mask_share: float = Settings.mask_share) -> TrainingSettings:
    experiment.check_ranges(config)
    if config.task == REFERRING_TASK:
        return ReferringSettings(
            referring_settings.get_architecture(config),
            referring_settings.get_preprocessing(config),
            referring_settings.get_augmentation(config),
            experiment.get_step_options(config),
            config.train.batch_size,
            config.data.clip_length,
            config.mesh.shard_count,
        )
    return Settings(
        fewshot_settings.get_architecture(config),
        fewshot_settings.get_preprocessing(config),
        experiment.get_step_options(config),
        config.train.batch_size,
        config.train.shots,
        config.mesh.shard_count,
        config.eval.shots,
        config.eval.runs,
        config.stages.sam_size,
        config.eval.quality,
        mask_share,
    )


def _format_row(name: str, work: str, result: Measurement, matrix_rate: float) -> str:
    rate = result.flops_per_second
    row = ROW_FORMAT.format(
        name,
        work,
        f"{result.compile_seconds:.1f} s",
        f"{1000 * result.seconds_per_unit:,.1f} ms/{result.unit}",
        f"{result.peak_memory_bytes / 1e9:.2f} GB",
        f"{rate / 1e9:,.0f}" if rate else "",
        f"{rate / matrix_rate:.0%}" if rate else "",
    ).rstrip()
    return (
        row if rate else f"{row}  {1 / result.cpu_seconds_per_unit:.1f} {result.unit}s/s per core"
    )
