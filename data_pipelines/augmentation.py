"""Resizing and augmenting a frame or window in tf.data. All randomness is in the arguments."""

import math

from mmc_jax.data_pipelines.tensorflow_runtime import tf
from mmc_jax.tasks.preprocessing import Preprocessing


def resize_to_canvas(
    image: tf.Tensor, mask: tf.Tensor, box: tf.Tensor, preprocessing: Preprocessing
) -> tuple[tf.Tensor, tf.Tensor]:
    """The tf.data form of `Preprocessing.resize_image` and `resize_mask`, given their box."""
    is_stretched = preprocessing.resize_mode == "stretch"
    image = tf.image.resize(image, box[2:], antialias=is_stretched)
    mask = tf.raw_ops.ResizeNearestNeighbor(
        images=mask[None], size=box[2:], half_pixel_centers=not is_stretched
    )[0]
    image, mask = (
        tf.image.pad_to_bounding_box(x, box[0], box[1], *preprocessing.image_size)
        for x in (image, mask)
    )
    return image, mask


def rotate_and_flip(
    image: tf.Tensor, mask: tf.Tensor, degrees: tf.Tensor, flip: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Mirrors horizontally if `flip`, then rotates counter-clockwise about the centre."""
    height, width = mask.shape[:2]
    center_x, center_y = (width - 1) / 2, (height - 1) / 2
    cos, sin = tf.cos(degrees * math.pi / 180), tf.sin(degrees * math.pi / 180)
    sign = tf.where(flip, -1.0, 1.0)
    # The rows map an output pixel to the input position that it samples.
    rows = [(sign * cos, -sign * sin, center_x), (sin, cos, center_y)]
    transform = [v for a, b, center in rows for v in (a, b, center - a * center_x - b * center_y)]

    def warp(x: tf.Tensor, interpolation: str) -> tf.Tensor:
        warped = tf.raw_ops.ImageProjectiveTransformV3(
            images=tf.reshape(x, [-1, *x.shape[-3:]]),
            transforms=[[*transform, 0.0, 0.0]],
            output_shape=(height, width),
            fill_value=0.0,
            interpolation=interpolation,
        )
        return tf.reshape(warped, tf.shape(x))

    return warp(image, "BILINEAR"), warp(mask, "NEAREST")


def adjust_colors(image: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """Applies brightness, contrast, saturation, hue, contrast and a channel order to [0, 255]."""
    brightness, early_contrast, saturation, hue, late_contrast = tf.unstack(values[:5])
    image = tf.clip_by_value((image + brightness) * early_contrast, 0, 255)
    image = tf.image.adjust_hue(tf.image.adjust_saturation(image, saturation), hue)
    return tf.gather(image * late_contrast, tf.cast(values[5:], tf.int32), axis=-1)
