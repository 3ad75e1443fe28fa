"""What the commands do with the config of a few-shot model."""
