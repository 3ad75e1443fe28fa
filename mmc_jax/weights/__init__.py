"""Model directories, pretrained backbones and PyTorch checkpoints."""
