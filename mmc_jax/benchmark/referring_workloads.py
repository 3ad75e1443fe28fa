"""The text models' workloads. They run the code of `segment --text` on NumPy inputs."""

from dataclasses import dataclass

import numpy as np

from mmc_jax.benchmark.flops import count_flops
from mmc_jax.benchmark.measurement import Workload
from mmc_jax.benchmark.workloads import FRAME_COUNT, FRAME_SIZE, create_images
from mmc_jax.inference.sentence_segmenter import create_results
from mmc_jax.inference.sub_videos import SubVideos
from mmc_jax.models.referring.architecture import ReferringArchitecture
from mmc_jax.models.referring.network import ReferringNetwork
from mmc_jax.models.referring.variants import create_abstract_network
from mmc_jax.tasks.referring import ReferringTask
from mmc_jax.tasks.referring_predictor import ReferringPredictor
from mmc_jax.tasks.referring_preprocessing import (
    ReferringPreprocessing,
    normalize_frames,
    resize_frame,
)
from mmc_jax.tasks.referring_samples import Augmentation
from mmc_jax.training.step import StepOptions
from mmc_jax.weights.referring_initialization import create_initial_tensors
from mmc_jax.weights.referring_model import build_network

TOKEN_IDS = tuple(range(4, 16))
SHARED_SENTENCE_COUNT = 8


@dataclass(frozen=True)
class ReferringSettings:
    architecture: ReferringArchitecture
    preprocessing: ReferringPreprocessing
    augmentation: Augmentation
    step_options: StepOptions
    batch_size: int = 4
    clip_length: int = 5
    shard_count: int = 1

    def create_task(self) -> ReferringTask:
        return ReferringTask(self.architecture.variant)

    def create_abstract_model(self) -> ReferringNetwork:
        return create_abstract_network(self.architecture)

    def create_model(self) -> ReferringNetwork:
        tensors = create_initial_tensors(self.architecture, "random", "random", seed=0)
        return build_network(self.architecture, tensors, "seed 0")

    def create_batch(self) -> dict[str, np.ndarray]:
        """It has the largest padded size. Its arrays are broadcast, so they take no memory."""
        size = self.augmentation.get_padded_size(max(self.augmentation.short_sides))
        example = {
            "frames": create_images(self.clip_length, size),
            "masks": np.ones((self.clip_length, *size), np.uint8),
            "boxes": np.full((self.clip_length, 4), 0.5, np.float32),
            "sizes": np.array(size, np.int32),
            "token_ids": np.array(TOKEN_IDS, np.int32),
        }
        return {
            name: np.broadcast_to(x, (self.batch_size, *x.shape)) for name, x in example.items()
        }


def create_inference(settings: ReferringSettings, sentence_count: int = 1) -> Workload:
    """From frames and token ids to masks. The unit is one frame, for all of the sentences."""
    predictor = ReferringPredictor(
        settings.create_model(), normalize_frames, settings.step_options.dtype
    )
    frames = create_images(FRAME_COUNT, FRAME_SIZE)
    size = settings.preprocessing.get_input_size(FRAME_SIZE)

    def run() -> object:
        texts = [predictor.encode_text(TOKEN_IDS) for _ in range(sentence_count)]
        inputs = ((resize_frame(frame, size), FRAME_SIZE) for frame in frames)
        return list(map(create_results, SubVideos().predict(predictor, inputs, texts)))

    def trace() -> object:
        clip, outputs = predictor.encode_clip([np.zeros((*size, 3), np.uint8)] * FRAME_COUNT), []
        for _ in range(sentence_count):
            text = predictor.encode_text(TOKEN_IDS)
            outputs.append(
                predictor.predict_masks(clip, text, predictor.find_objects(clip, text), [0])
            )
        return outputs

    return Workload(run, "frame", FRAME_COUNT, count_flops(trace) // FRAME_COUNT)


def create_evaluation(settings: ReferringSettings) -> Workload:
    return create_inference(settings, SHARED_SENTENCE_COUNT)
