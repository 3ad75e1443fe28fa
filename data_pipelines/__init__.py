"""TFDS builders and tf.data pipelines. Import this package as `mmc_jax.data_pipelines`."""
