"""Imports TensorFlow for input pipelines only. Other modules take `tf` from here."""

import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import tensorflow as tf

__all__ = ["tf"]

# A CUDA build of TensorFlow would otherwise reserve the GPU memory that JAX needs.
tf.config.set_visible_devices([], "GPU")
