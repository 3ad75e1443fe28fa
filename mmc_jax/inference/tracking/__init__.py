"""The stages that follow a few-shot network: refinement and tracking with SAM 2.1."""
