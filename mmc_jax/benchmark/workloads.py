"""The models' workloads. They run the code of `segment`, `train` and `eval` on NumPy inputs."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import jax
import numpy as np
import optax
from PIL import Image

from mmc_jax.benchmark.flops import count_flops
from mmc_jax.benchmark.measurement import Workload
from mmc_jax.evaluation.fewshot import FewShotEvaluator
from mmc_jax.inference.detector import Detector
from mmc_jax.inference.tracking.quality import QUALITIES
from mmc_jax.inference.tracking.sam import SamFrame, SamRunner, Track
from mmc_jax.layers.resize import Size
from mmc_jax.media.supports import read_supports
from mmc_jax.models.architecture import Architecture
from mmc_jax.models.factory import AnyFewShotModel
from mmc_jax.models.sam2.image_encoder import ImageFeatures
from mmc_jax.models.sam2.memory import Memory
from mmc_jax.tasks.catalog import Catalog
from mmc_jax.tasks.episodes import EvaluationEpisode
from mmc_jax.tasks.fewshot import FewShotTask
from mmc_jax.tasks.fewshot_predictor import FewShotPredictor
from mmc_jax.tasks.preprocessing import Preprocessing
from mmc_jax.training.sharding import check_batch_size, create_mesh, shard_batch, shard_variables
from mmc_jax.training.step import StepOptions, create_train_state, create_train_step, split_model
from mmc_jax.weights.backbone_weights import create_random_tensors
from mmc_jax.weights.foundation_models import SAM2
from mmc_jax.weights.model_directory import create_abstract_model
from mmc_jax.weights.torch_layout import get_tensor_shapes, load_tensors

if TYPE_CHECKING:
    from mmc_jax.benchmark.referring_workloads import ReferringSettings

FRAME_SIZE = (360, 640)
FRAME_COUNT = 5


@dataclass(frozen=True)
class Settings:
    architecture: Architecture
    preprocessing: Preprocessing
    step_options: StepOptions
    batch_size: int = 4
    training_shots: int = 1
    shard_count: int = 1
    shots: int = 5
    draw_count: int = 5
    sam_size: str = "tiny"
    quality: str = "default"
    mask_share: float = 0.07

    def create_task(self) -> FewShotTask:
        return FewShotTask(self.preprocessing)

    def create_abstract_model(self) -> AnyFewShotModel:
        return create_abstract_model(self.architecture)

    def create_model(self) -> AnyFewShotModel:
        model = self.create_abstract_model()
        return load_tensors(model, create_random_tensors(get_tensor_shapes(model), 0), "seed 0")

    def create_batch(self) -> dict[str, np.ndarray]:
        """Its arrays are broadcast, so they take no memory."""
        size = self.preprocessing.image_size
        image = create_images(self.architecture.input_length, size).reshape(
            *_get_time_axes(self), *size, 3
        )
        example = {"images": image, "masks": _create_mask(self, size).astype(np.uint8)}
        counts = {"query": self.architecture.clip_length, "support": self.training_shots}
        return {
            f"{role}_{name}": np.broadcast_to(x, (self.batch_size, count, *x.shape))
            for role, count in counts.items()
            for name, x in example.items()
        }


type TrainingSettings = Settings | ReferringSettings


def create_inference(settings: Settings) -> Workload:
    """From frames to masks, without SAM 2.1. The supports are encoded in the first run."""
    predictor = _create_predictor(settings)
    frames, mask = create_images(FRAME_COUNT, FRAME_SIZE), _create_mask(settings, FRAME_SIZE)
    length = settings.architecture.input_length
    supports = read_supports(((x, mask) for x in _create_inputs(settings, settings.shots)), length)
    detector = Detector(lambda: predictor, settings.preprocessing, list(supports), False, length)
    flops = _count_frame_flops(predictor, settings, settings.shots)
    return Workload(lambda: list(detector.segment(frames, "peak")), "frame", FRAME_COUNT, flops)


def create_tracking(settings: Settings) -> Workload:
    """One object, from its own mask. Seeded weights give no track to follow, so none is cropped."""
    shapes = get_tensor_shapes(SAM2.create_abstract_model(settings.sam_size), SAM2.renames)
    model = SAM2.load(settings.sam_size, create_random_tensors(shapes, seed=0))
    runner, quality = SamRunner(model, settings.step_options.dtype), QUALITIES[settings.quality]
    images = list(map(Image.fromarray, create_images(1 + FRAME_COUNT, FRAME_SIZE)))

    def create_frame(index: int) -> SamFrame:
        input_size = quality.crop_length, quality.crop_length
        return SamFrame(runner, index, FRAME_SIZE, images[index], input_size)

    def run() -> None:
        track = Track(create_frame(0), _create_mask(settings, FRAME_SIZE), 1, quality.recent_slots)
        for frame in map(create_frame, range(1, len(images))):
            frame.upsample_logits(track.advance(frame))

    def advance(features: ImageFeatures, memory: Memory) -> object:
        return runner.encode(canvas), runner.advance(features, memory, 1, 1)

    canvas, slots = create_frame(0).canvas, quality.recent_slots
    features = jax.eval_shape(runner.encode, canvas)
    memory = jax.eval_shape(
        lambda x: runner.start_memory(x, canvas[..., 0] > 0, 0, slots), features
    )
    return Workload(run, "frame", len(images), count_flops(advance, features, memory))


def create_training(settings: TrainingSettings) -> Workload:
    """One optimiser step on all local devices, with the transfer of its batch."""
    check_batch_size(
        settings.batch_size, jax.device_count(), settings.step_options.accumulation_steps
    )
    task, optimizer = settings.create_task(), optax.adamw(1e-3)
    mesh = create_mesh(settings.shard_count)
    batch = jax.tree.map(np.ascontiguousarray, settings.create_batch())
    structure, params, frozen = split_model(settings.create_model(), task)
    state, frozen = create_train_state(params, optimizer, mesh), shard_variables(frozen, mesh)
    train_step = create_train_step(task, structure, optimizer, mesh, settings.step_options)

    def run() -> object:
        nonlocal state
        state, _ = train_step(state, frozen, shard_batch(batch, mesh))
        return state

    return Workload(run, "step", 1, count_flops(train_step, state, frozen, batch))


def create_evaluation(settings: Settings) -> Workload:
    """One video against every draw of supports, with the metrics and the supports' encoding."""
    predictor = _create_predictor(settings)
    frame_count = FRAME_COUNT + settings.shots
    images, mask = _create_inputs(settings, frame_count), _create_mask(settings, FRAME_SIZE)
    frame_ids = np.arange(frame_count)
    catalog = Catalog(
        "generated frames",
        "",
        {1: "disc"},
        np.array(["query", "supports"]),
        np.array([FRAME_SIZE] * 2),
        (frame_ids >= FRAME_COUNT).astype(int),
        frame_ids.astype(str),
        np.array([(frame, 1, mask.sum()) for frame in frame_ids]),
    )
    supports = frame_ids[FRAME_COUNT:].tolist()
    episodes = [EvaluationEpisode(run, 1, supports, [0]) for run in range(settings.draw_count)]
    evaluator = FewShotEvaluator(
        lambda: predictor, catalog, lambda frame, _: (images[frame], mask), "danet", "peak"
    )
    run = partial(evaluator.score_episodes, episodes, show_progress=False)
    flops = _count_frame_flops(predictor, settings, settings.shots * settings.draw_count)
    return Workload(run, "frame", FRAME_COUNT, flops)


def _create_predictor(settings: Settings) -> FewShotPredictor:
    model = settings.create_model()
    return FewShotPredictor(model, settings.preprocessing, settings.step_options.dtype)


def _count_frame_flops(predictor: FewShotPredictor, settings: Settings, support_count: int) -> int:
    canvas = predictor.preprocessing.resize_image(_create_inputs(settings, 1)[0])
    mask = _create_mask(settings, settings.preprocessing.image_size)

    def predict_clip(supports: list) -> object:
        frames = [(canvas, None)] * predictor.clip_length
        return list(predictor.predict_logits(frames, [supports * support_count]))

    supports = jax.eval_shape(lambda: predictor.encode_support(canvas, [mask]))
    return count_flops(predict_clip, supports) // predictor.clip_length


def _get_time_axes(settings: Settings) -> tuple[int, ...]:
    length = settings.architecture.input_length
    return (length,) if length > 1 else ()


def _create_inputs(settings: Settings, count: int) -> np.ndarray:
    images = create_images(count * settings.architecture.input_length, FRAME_SIZE)
    return images.reshape(count, *_get_time_axes(settings), *images.shape[1:])


def create_images(count: int, size: Size) -> np.ndarray:
    """The images are smooth, so that predicted masks have boundaries of a realistic length."""
    coarse = np.random.default_rng(count).integers(256, size=(count, 6, 8, 3), dtype=np.uint8)
    return np.array([Image.fromarray(image).resize(size[::-1]) for image in coarse])


def _create_mask(settings: Settings, size: Size) -> np.ndarray:
    """Returns the `mask_share` of the pixels that is nearest to the centre."""
    rows, columns = np.ogrid[: size[0], : size[1]]
    distances = np.hypot(rows - size[0] / 2, columns - size[1] / 2)
    return distances <= np.quantile(distances, settings.mask_share)
