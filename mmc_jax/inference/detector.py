"""A few-shot network together with the supports of one video."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from mmc_jax.errors import InputError
from mmc_jax.inference.label_map import LabelMap
from mmc_jax.inference.results import FrameResult
from mmc_jax.inference.support_zoom import find_support_crop
from mmc_jax.layers.resize import Size
from mmc_jax.media.supports import SupportImage
from mmc_jax.media.windows import iterate_windows
from mmc_jax.models.hypercorrelation import Support
from mmc_jax.tasks.fewshot_predictor import Canvas, FewShotPredictor, Logits
from mmc_jax.tasks.preprocessing import Preprocessing
from mmc_jax.tasks.voting import compute_mean_margin, compute_mean_probability, vote

MAX_EXAMPLE_COUNT = 256
MAX_SUPPORT_OBJECT_PAIRS = 1024


def check_example_count(supports: Sequence[SupportImage]) -> None:
    """`supports` are those that may show a class, each of which is compared with the frames."""
    pair_count = sum(len(support.object_ids) for support in supports)
    if len(supports) > MAX_EXAMPLE_COUNT or pair_count > MAX_SUPPORT_OBJECT_PAIRS:
        raise InputError(
            f"There are {len(supports)} supports with {pair_count} objects in total, and "
            f"the limits are {MAX_EXAMPLE_COUNT} and {MAX_SUPPORT_OBJECT_PAIRS}. Use fewer."
        )


class Detector:
    """Finds the class of each object id. The network is built when it is first needed."""

    def __init__(
        self,
        get_predictor: Callable[[], FewShotPredictor],
        preprocessing: Preprocessing,
        supports: Sequence[SupportImage],
        zoom_supports: bool,
        window_length: int = 1,
    ) -> None:
        self.object_ids = sorted({i for support in supports for i in support.object_ids})
        self._window_length = window_length
        self._resize_frame = preprocessing.resize_image
        self._get_predictor = get_predictor
        self._supports = supports
        self._zooms_supports = zoom_supports
        self._encoded_supports: dict[int, list[Support]] = {}

    def pair_with_canvases(
        self, frames: Iterable[np.ndarray]
    ) -> Iterator[tuple[np.ndarray, Callable[[], Canvas]]]:
        """Yields each frame, and a function that returns its input. No frame is resized twice."""
        if self._window_length == 1:
            return ((frame, partial(self._resize_frame, frame)) for frame in frames)
        # A window outlives its frames' turn, so it must not share a camera's buffer.
        pairs = ((frame.copy(), self._resize_frame(frame)) for frame in frames)
        return (
            (window[0][0], partial(list, [canvas for _, canvas in window]))
            for window in iterate_windows(pairs, self._window_length)
        )

    def segment(
        self, frames: Iterable[np.ndarray], voting: str, window_stride: int = 1
    ) -> Iterator[FrameResult]:
        """Yields each frame's result, from the network alone."""
        canvases = ((get(), frame.shape[:2]) for frame, get in self.pair_with_canvases(frames))
        for logits, size in self._predict_logits(canvases, self.object_ids, window_stride):
            yield self._assign_ids(logits, size, voting)

    def predict_probabilities(
        self, frames: Iterable[tuple[Any, Size]], object_ids: list[int], output_size: Size
    ) -> Iterator[dict[int, np.ndarray]]:
        """`frames` yields a canvas from `pair_with_canvases` and that frame's original size."""
        for logits, size in self._predict_logits(frames, object_ids):
            logit_size = logits[object_ids[0]][0].shape[-2:]
            matrices = self._predictor.get_output_matrices(logit_size, size, output_size)
            yield {i: np.asarray(compute_mean_probability(x, *matrices)) for i, x in logits.items()}

    @cached_property
    def _predictor(self) -> FewShotPredictor:
        return self._get_predictor()

    def _encode_supports(self, object_ids: set[int]) -> dict[int, list[Support]]:
        encoded: dict[int, list[Support]] = {i: [] for i in object_ids}
        for image in self._supports:
            for view in self._create_views(image, object_ids):
                for object_id, support in zip(view.object_ids, self._encode(view), strict=True):
                    if not any(np.any(mask) for mask in support.masks):
                        warnings.warn(
                            f"Object {object_id} of the support mask {view.name} vanishes when it "
                            "is resized to the model's feature grids, so it gives no information. "
                            "Crop the image and the mask around the object.",
                            stacklevel=1,
                        )
                    encoded[object_id].append(support)
        return encoded

    def _create_views(self, image: SupportImage, object_ids: set[int]) -> Iterator[SupportImage]:
        """Yields a crop for each small object, and the whole image for the others."""
        uncropped_ids = []
        for object_id in sorted(object_ids.intersection(image.object_ids)):
            if self._zooms_supports and (crop := find_support_crop(image.ids == object_id)):
                yield SupportImage(image.name, image.pixels[crop], image.ids[crop], [object_id])
            else:
                uncropped_ids.append(object_id)
        if uncropped_ids:
            yield image._replace(object_ids=uncropped_ids)

    def _encode(self, view: SupportImage) -> list[Support]:
        ids = self._predictor.preprocessing.resize_mask(view.ids)
        masks = [ids == object_id for object_id in view.object_ids]
        pixels = view.pixels if view.window is None else view.window
        return self._predictor.encode_support(self._resize_frame(pixels), masks)

    def _predict_logits(
        self, frames: Iterable[tuple[Canvas, Size]], object_ids: list[int], window_stride: int = 1
    ) -> Iterator[tuple[dict[int, list[Logits]], Size]]:
        self._encoded_supports |= self._encode_supports({*object_ids} - {*self._encoded_supports})
        support_sets = [self._encoded_supports[object_id] for object_id in object_ids]
        for logits, size in self._predictor.predict_logits(frames, support_sets, window_stride):
            yield dict(zip(object_ids, logits, strict=True)), size

    def _assign_ids(
        self, logits_by_id: dict[int, list[Logits]], size: tuple[int, int], voting: str
    ) -> FrameResult:
        """A pixel that several objects claim goes to the one with the largest mean margin."""
        labels = LabelMap(size, threshold=-np.inf)
        for object_id, logits in logits_by_id.items():
            matrices = self._predictor.get_output_matrices(logits[0].shape[-2:], size)
            is_claimed = np.asarray(vote(logits, *matrices, voting))
            margin = compute_mean_margin(logits, *matrices)
            labels.add_object(object_id, np.where(is_claimed, margin, -np.inf))
        return labels.create_result()
