"""The Python interface for segmenting videos."""

import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Self

import numpy as np

from mmc_jax.errors import InputError, check_choice
from mmc_jax.media.images import check_image_array, read_image
from mmc_jax.media.supports import ImageSource, PathLike, Supports, read_supports
from mmc_jax.media.video import Video
from mmc_jax.tasks.fewshot_predictor import EncodedSupport, FewShotPredictor, Logits
from mmc_jax.tasks.voting import VOTING_RULES, compute_mean_margin, vote
from mmc_jax.weights.model_directory import load_model

MAX_SUPPORT_OBJECT_PAIRS = 1024


class Segmenter:
    """Segments what a few example masks show, in every frame of a video."""

    def __init__(self, predictor: FewShotPredictor) -> None:
        self._predictor = predictor

    @classmethod
    def from_pretrained(cls, model: PathLike = "pretrained") -> Self:
        """Loads a model directory written by `train` or `convert`."""
        stored = load_model(model if isinstance(model, str) else Path(model))
        return cls(FewShotPredictor(stored.build_model(), stored.config.preprocessing))

    def segment_video(
        self,
        video: PathLike | np.ndarray | Iterable[ImageSource],
        supports: Supports,
        *,
        voting: str = "peak",
    ) -> Iterator[np.ndarray]:
        """Returns an iterator of one uint8 array of object ids per frame, at the frame's size.

        Args:
            video: The path of a video file, frame directory or image; a uint8 RGB array of shape
                (time, height, width, 3) or (height, width, 3); or an iterable of frames, which
                is read at most one clip ahead.
            supports: The path of a support directory, or (image, mask) pairs of paths or arrays.
                They are validated and encoded before this method returns.
            voting: How the supports' predictions are combined: "peak" or "mean".
        """
        check_choice("voting", voting, VOTING_RULES)
        frames = _iterate_frames(video)
        return self._predict_masks(frames, self._encode_supports(supports), voting)

    def _encode_supports(self, supports: Supports) -> dict[int, list[EncodedSupport]]:
        preprocessing = self._predictor.preprocessing
        # All files are validated before the first compilation.
        canvases = [
            (
                support.name,
                preprocessing.resize_image(support.pixels),
                preprocessing.resize_mask(support.ids),
                support.object_ids,
            )
            for support in read_supports(supports)
        ]
        pair_count = sum(len(object_ids) for *_, object_ids in canvases)
        if pair_count > MAX_SUPPORT_OBJECT_PAIRS:
            raise InputError(
                f"The support masks hold {pair_count} objects in total, and the limit is "
                f"{MAX_SUPPORT_OBJECT_PAIRS}. Use fewer supports or objects."
            )

        supports_by_id: dict[int, list[EncodedSupport]] = {}
        for name, canvas, ids, object_ids in canvases:
            encoded = self._predictor.encode_support(canvas, [ids == i for i in object_ids])
            for object_id, support in zip(object_ids, encoded, strict=True):
                if not any(np.any(mask) for mask in support.masks):
                    warnings.warn(
                        f"Object {object_id} of the support mask {name} vanishes when it is "
                        "resized to the model's feature grids, so it gives no information. Crop "
                        "the image and the mask around the object.",
                        stacklevel=3,
                    )
                supports_by_id.setdefault(object_id, []).append(support)
        return dict(sorted(supports_by_id.items()))

    def _predict_masks(
        self,
        frames: Iterable[np.ndarray],
        supports_by_id: dict[int, list[EncodedSupport]],
        voting: str,
    ) -> Iterator[np.ndarray]:
        resize_image = self._predictor.preprocessing.resize_image
        canvases = ((resize_image(frame), frame.shape[:2]) for frame in frames)
        for logits, size in self._predictor.predict_logits(canvases, [*supports_by_id.values()]):
            yield self._assign_ids(dict(zip(supports_by_id, logits, strict=True)), size, voting)

    def _assign_ids(
        self, logits_by_id: dict[int, list[Logits]], size: tuple[int, int], voting: str
    ) -> np.ndarray:
        """A pixel that several objects claim goes to the one with the largest mean margin."""
        ids = np.zeros(size, np.uint8)
        best_margin = None
        for object_id, logits in logits_by_id.items():
            matrices = self._predictor.get_output_matrices(logits[0].shape[-2:], size)
            is_claimed = np.asarray(vote(logits, *matrices, voting))
            if len(logits_by_id) > 1:
                margin = np.where(is_claimed, compute_mean_margin(logits, *matrices), -np.inf)
                if best_margin is not None:
                    is_claimed = margin > best_margin
                    margin = np.maximum(margin, best_margin)
                best_margin = margin
            ids[is_claimed] = object_id
        return ids


def _iterate_frames(video: PathLike | np.ndarray | Iterable[ImageSource]) -> Iterator[np.ndarray]:
    if isinstance(video, str | os.PathLike):
        return (frame.pixels for frame in Video(Path(video).expanduser()))
    if getattr(video, "ndim", None) == 3:
        video = np.asarray(video)[None]
    return (
        read_image(Path(frame))
        if isinstance(frame, str | os.PathLike)
        else check_image_array(frame, f"Frame {index} of the video")
        for index, frame in enumerate(video)
    )
