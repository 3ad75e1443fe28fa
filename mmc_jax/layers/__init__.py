"""Layers that match their PyTorch counterparts numerically. Arrays are channels-last."""
