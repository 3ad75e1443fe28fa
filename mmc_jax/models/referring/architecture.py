"""The settings that define a referring network."""

from dataclasses import dataclass

from mmc_jax.errors import InputError, check_choice, check_minimum
from mmc_jax.models.referring.roberta import TEXT_ENCODER_SIZES
from mmc_jax.models.referring.swin import SWIN_SIZES

VARIANTS = ("mutr", "soc")
BACKBONES = ("resnet50", *SWIN_SIZES)
MIN_INPUT_LENGTH = 32  # A shorter side leaves the cross-modal FPN no cell to attend to.


@dataclass(frozen=True)
class ReferringArchitecture:
    """The defaults are those of the MeViS 2024 winner. docs/sentences.md describes the fields."""

    variant: str = "mutr"
    backbone: str = "swin_l"
    text_encoder: str = "roberta_base"
    channels: int = 256
    head_count: int = 8
    hidden_channels: int = 2048
    encoder_layers: int = 4
    decoder_layers: int = 4
    temporal_layers: int = 3
    query_count: int = 5
    dropout_scale: float = 1.0  # Multiplies every dropout and drop-path rate.
    class_count: int = 1
    vocabulary_size: int = 50265

    def __post_init__(self) -> None:
        check_choice("model.variant", self.variant, VARIANTS)
        check_choice("model.backbone", self.backbone, BACKBONES)
        check_choice("model.text_encoder", self.text_encoder, TEXT_ENCODER_SIZES)
        for name, value in vars(self).items():
            if isinstance(value, int) and name != "dropout_scale":
                check_minimum(f"model.{name}", value, 1)
        if self.channels % 32 or self.channels % self.head_count:
            raise InputError(
                f"model.channels is {self.channels}. Use a multiple of 32 and of model.head_count."
            )
        if not 0 <= self.dropout_scale <= 3:
            raise InputError(f"model.dropout_scale is {self.dropout_scale}. Use 0 to 3.")
