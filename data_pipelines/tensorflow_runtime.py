"""Imports TensorFlow for input pipelines only. Other modules take `tf` from here."""

import os

# The pipelines use no oneDNN op, and its import notice ignores the log level.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")

import tensorflow as tf

__all__ = ["tf"]

# A CUDA build of TensorFlow would otherwise reserve the GPU memory that JAX needs.
tf.config.set_visible_devices([], "GPU")
