"""The settings that define a few-shot network."""

from dataclasses import dataclass

from mmc_jax.errors import InputError, check_choice, check_minimum
from mmc_jax.models.backbones import BACKBONES
from mmc_jax.models.dinov2 import DINOV2_SIZES
from mmc_jax.models.squeeze import GROUP_COUNT

# The video backbones whose grids equal those of each image backbone.
DYNAMIC_PARTNERS = {"resnet50": ["x3d_m"], "resnet101": ["x3d_m"], "resnet_tiny": ["x3d_tiny"]}
VARIANTS = ("baseline", "query", "stacked", "multigrid", "matching")
MAX_WINDOW_LENGTH = 16  # A prepared dataset stores this many frames per annotation.


@dataclass(frozen=True)
class Architecture:
    """The defaults are the paper's. docs/models.md describes each field."""

    variant: str = "multigrid"
    backbone: str = "resnet50"
    channels: tuple[int, ...] = (16, 64, 128)
    clip_length: int = 5
    equations: str = "default"
    head_count: int = 8
    memory_size: int = 20
    iterations: int = 3
    hidden_channels: int = 512
    dropout_rate: float = 0.1
    pixel_self_attention: bool = False
    support_masking: str = "features"
    square_upsampling: bool = False
    dynamic_backbone: str = "none"
    window_length: int = MAX_WINDOW_LENGTH

    @property
    def input_length(self) -> int:
        """The frames that one input consists of: its own, and those that follow it."""
        return 1 if self.dynamic_backbone == "none" else self.window_length

    @property
    def has_clip_decoder(self) -> bool:
        """Whether a frame's output depends on its position in a clip."""
        return self.variant not in ("baseline", "matching")

    def __post_init__(self) -> None:
        object.__setattr__(self, "channels", tuple(self.channels))  # JSON stores a list.
        check_choice("model.variant", self.variant, VARIANTS)
        backbones = (
            [f"dinov2_{s}" for s in DINOV2_SIZES] if self.variant == "matching" else BACKBONES
        )
        check_choice(f"With variant {self.variant}, model.backbone", self.backbone, backbones)
        check_choice("model.equations", self.equations, ("default", "printed"))
        check_choice("model.support_masking", self.support_masking, ("features",))
        for name in ("clip_length", "head_count", "memory_size", "iterations", "hidden_channels"):
            check_minimum(f"model.{name}", getattr(self, name), 1)
        dynamic_backbones = ["none", *DYNAMIC_PARTNERS.get(self.backbone, ())]
        check_choice(
            f"With backbone {self.backbone}, model.dynamic_backbone",
            self.dynamic_backbone,
            dynamic_backbones,
        )
        check_choice("model.window_length", self.window_length, range(2, MAX_WINDOW_LENGTH + 1))
        if self.input_length > 1 and self.clip_length > 1:
            raise InputError(
                f"model.clip_length is {self.clip_length}. With a dynamic stream, use 1."
            )
        if len(self.channels) != 3 or any(c < 1 or c % GROUP_COUNT for c in self.channels):
            raise InputError(
                f"model.channels is {self.channels}. Use three positive multiples of {GROUP_COUNT}."
            )
        if self.channels[-1] % self.head_count:
            raise InputError(
                f"model.head_count is {self.head_count}. Use a divisor of the last value of "
                f"model.channels, {self.channels[-1]}."
            )
        if not 0 <= self.dropout_rate < 1:
            raise InputError(f"model.dropout_rate is {self.dropout_rate}. Use a value in [0, 1).")
        if self.pixel_self_attention and (
            self.equations == "printed" or self.variant not in ("stacked", "multigrid")
        ):
            raise InputError(
                "model.pixel_self_attention needs the stacked or multigrid variant with "
                "model.equations=default. Set it to False."
            )
