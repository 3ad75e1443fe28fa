"""Experiment configurations. Each module has a `get_config(variant)` function."""
