"""Writing shards in an Apache Beam pipeline."""

from pathlib import Path

from mmc_jax.data_pipelines.shards import ShardJob, write_shard
from mmc_jax.errors import InputError

try:
    import apache_beam as beam
    from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner
except ImportError as error:
    raise InputError("--beam_options needs Apache Beam. Install the `beam` extra.") from error


def write_shards(jobs: list[ShardJob], flags: list[str]) -> None:
    options = PipelineOptions(flags)
    name = options.view_as(StandardOptions).runner or "direct"
    # DirectRunner would first download the binary of another runner, Prism.
    runner = FnApiRunner() if name.lower().removesuffix("runner") == "direct" else None
    try:
        pipeline = beam.Pipeline(runner, options)
    except ValueError as error:
        raise InputError(f"--beam_options is not valid: {error}") from error
    with pipeline:
        _ = pipeline | beam.Create(jobs) | "WriteShard" >> beam.Map(_run_job)
    for job in jobs:
        if (path := _get_error_path(job)).exists():
            raise InputError(path.read_text(encoding="utf-8"))


def _run_job(job: ShardJob) -> None:
    try:
        write_shard(job)
    except InputError as error:
        # A runner would retry the job, and then report the message inside a worker's traceback.
        _get_error_path(job).write_text(str(error), encoding="utf-8")


def _get_error_path(job: ShardJob) -> Path:
    return job.videos_path.with_suffix(".error")
