"""SAM 2.1: promptable segmentation and tracking."""
