"""Metrics, benchmark protocols and reports."""
