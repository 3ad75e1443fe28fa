"""Segmentation of user videos."""
