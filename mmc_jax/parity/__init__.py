"""Comparison with stored outputs of PyTorch code."""
