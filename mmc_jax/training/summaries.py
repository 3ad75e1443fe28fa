"""The progress bar and TensorBoard summaries, which only process 0 writes."""

from pathlib import Path
from typing import Self

import numpy as np
from clu import metrics
from tqdm import tqdm

from mmc_jax.processes import is_main_process

DIRECTORY_NAME = "tensorboard"


class Summaries:
    def __init__(self, workdir: Path, start_step: int, step_count: int) -> None:
        # This imports TensorFlow, so it waits until the input pipeline has configured that.
        from clu.metric_writers import AsyncWriter, MultiWriter, SummaryWriter

        is_main = is_main_process()
        writers = [SummaryWriter(str(workdir / DIRECTORY_NAME))] if is_main else []
        self._writer = AsyncWriter(MultiWriter(writers))
        self._progress = tqdm(
            desc="Training", initial=start_step, total=step_count, unit="step", disable=not is_main
        )
        self._averages: dict[str, metrics.Average] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._progress.close()
        self._writer.close()

    def add_step(self, step_metrics: dict[str, np.ndarray]) -> None:
        for name, value in step_metrics.items():
            average = metrics.Average(total=value, count=1)
            self._averages[name] = (
                self._averages[name].merge(average) if name in self._averages else average
            )
        self._progress.update()

    def write_scalars(self, step: int) -> None:
        """Writes the averages since the previous call."""
        scalars = {name: float(average.compute()) for name, average in self._averages.items()}
        self._averages.clear()
        self._progress.set_postfix({name: f"{value:.3g}" for name, value in scalars.items()})
        if rate := self._progress.format_dict.get("rate"):
            scalars["steps_per_second"] = rate
        self._writer.write_scalars(step, {f"train/{name}": x for name, x in scalars.items()})

    def write_scores(self, step: int, scores: dict[str, float]) -> None:
        self._writer.write_scalars(step, {f"eval/{name}": x for name, x in scores.items()})

    def write_predictions(self, step: int, image: np.ndarray) -> None:
        self._writer.write_images(step, {"train/predictions": image[None]})
