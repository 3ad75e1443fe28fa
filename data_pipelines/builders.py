"""TFDS builders that store one record per frame."""

import io
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from PIL import ExifTags, Image

from mmc_jax.data_pipelines.annotations import AnnotatedVideo, Annotations
from mmc_jax.errors import InputError
from mmc_jax.media.images import convert_to_rgb, format_size, open_image

SPLIT = "train"


class FrameBuilder(tfds.core.GeneratorBasedBuilder):
    """Frames and class masks. A subclass's name is its directory in the data directory."""

    VERSION = tfds.core.Version("1.0.0")

    def __init__(
        self, *, annotations: Annotations, metadata: dict[str, Any], **kwargs: Any
    ) -> None:
        self._annotations = annotations
        self._metadata = metadata
        super().__init__(file_format="tfrecord", **kwargs)

    def _info(self) -> tfds.core.DatasetInfo:
        features = {
            "video_index": np.int64,
            "video_name": tfds.features.Text(),
            "frame_index": np.int64,
            "frame_name": tfds.features.Text(),
            "height": np.int64,
            "width": np.int64,
            "image": tfds.features.Image(),  # The source's JPEG bytes, or else a PNG.
            "class_ids": tfds.features.Sequence(np.int64),
            "unmasked_class_ids": tfds.features.Sequence(np.int64),
            "areas": tfds.features.Sequence(np.int64),
            "masks": tfds.features.Sequence(tfds.features.Image(shape=(None, None, 1))),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            description="One record per frame, with a binary mask for each class in it.",
            features=tfds.features.FeaturesDict(features),
            metadata=tfds.core.MetadataDict(self._metadata),
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        return {SPLIT: self._generate_examples()}

    def _generate_examples(self) -> Iterator[tuple[str, dict[str, Any]]]:
        frames = (
            (video_index, frame_index)
            for video_index, video in enumerate(self._annotations.videos)
            for frame_index in range(len(video.frame_paths))
        )
        with ThreadPoolExecutor() as executor:
            create = partial(_create_example, self._annotations)
            for example in executor.map(create, frames, buffersize=16):
                yield f"{example['video_index']}/{example['frame_index']}", example


class YoutubeVis(FrameBuilder):
    """Videos in YouTube-VIS layout."""


class Coco(FrameBuilder):
    """Images in COCO layout."""


class GeneratedVideos(FrameBuilder):
    """The quickstart's videos."""


BUILDERS = {"youtube_vis": YoutubeVis, "coco": Coco, "generated_videos": GeneratedVideos}


def _create_example(annotations: Annotations, indices: tuple[int, int]) -> dict[str, Any]:
    video_index, frame_index = indices
    video = annotations.videos[video_index]
    path = video.frame_paths[frame_index]
    masks = annotations.decode_class_masks(video, frame_index)
    return {
        "video_index": video_index,
        "video_name": video.name,
        "frame_index": frame_index,
        "frame_name": path.stem,
        "height": video.size[0],
        "width": video.size[1],
        "image": _read_encoded_frame(path, video, annotations.path),
        "class_ids": list(masks),
        "unmasked_class_ids": list(video.unmasked_class_ids),
        "areas": [np.count_nonzero(mask) for mask in masks.values()],
        "masks": [_encode_png(mask.view(np.uint8)) for mask in masks.values()],
    }


def _read_encoded_frame(path: Path, video: AnnotatedVideo, annotation_path: Path) -> bytes:
    image = open_image(path)  # Decoding it here finds a damaged file before training does.
    if (image.height, image.width) != video.size:
        raise InputError(
            f"{path} is {format_size((image.height, image.width))}, but {annotation_path} gives "
            f"video {video.name} as {format_size(video.size)}. Use the frames that were annotated."
        )
    with Image.open(path) as stored:
        # TensorFlow's decoder ignores EXIF rotation.
        is_upright = stored.getexif().get(ExifTags.Base.Orientation, 1) == 1
    if is_upright and image.format == "JPEG" and image.mode in ("RGB", "L"):
        return path.read_bytes()
    return _encode_png(convert_to_rgb(image))


def _encode_png(pixels: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()
