"""Reading and writing videos, images and masks."""
