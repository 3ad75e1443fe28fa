"""Timing the models and the input pipeline, on seeded weights and generated inputs."""
