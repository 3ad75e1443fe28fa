"""What the commands do with the config of a text model."""
