"""The names of MUTR's and SOC's variables in their PyTorch checkpoints."""

from functools import cache

from mmc_jax.models.referring.architecture import ReferringArchitecture
from mmc_jax.weights.tensor_names import Renames

BACKBONE_PREFIX = "backbone.0.body."
TEXT_PREFIX = "text_encoder."

_RESNET: Renames = (
    (r"^backbone\.resnet\.", "backbone."),
    (r"^backbone\.stages\.(\d)", lambda m: f"backbone.layer{int(m[1]) + 1}"),
    (r"conv(\d)\.frozen_norm", r"bn\1"),
    (r"downsample\.frozen_norm", "downsample.1"),
    (r"downsample\.weight", "downsample.0.weight"),
)
_VIDEO_SWIN: Renames = (
    (r"^backbone\.patch_(weight|bias)", r"backbone.patch_embed.proj.\1"),
    (r"^backbone\.patch_norm", "backbone.patch_embed.norm"),
    (r"^backbone\.stages\.(\d)\.(\d+)\.(?=qkv|proj|relative)", r"\g<0>attn."),
    (r"^backbone\.stages\.(\d)", r"backbone.layers.\1.blocks"),
    (r"^(backbone.*mlp)\.hidden\.0", r"\1.fc1"),
    (r"^(backbone.*mlp)\.final", r"\1.fc2"),
)
_SWIN: Renames = (
    *_VIDEO_SWIN,
    (r"^backbone\.downsamples\.(\d)", r"backbone.layers.\1.downsample"),
    (r"^backbone\.output_norms\.", "backbone.norm"),
)
_ROBERTA: Renames = (
    (r"^text_encoder\.(\w+_embeddings)", r"text_encoder.embeddings.\1.weight"),
    (r"^text_encoder\.embedding_norm", "text_encoder.embeddings.LayerNorm"),
    (r"^(text_encoder.*attention)\.(query|key|value)", r"\1.self.\2"),
    (r"^(text_encoder.*attention\.output)", r"\1.dense"),
    (r"^(text_encoder.*)residuals\.0\.norm", r"\1attention.output.LayerNorm"),
    (r"^(text_encoder.*)residuals\.1\.norm", r"\1output.LayerNorm"),
    (r"^(text_encoder.*)mlp\.hidden\.0", r"\1intermediate.dense"),
    (r"^(text_encoder.*)mlp\.final", r"\1output.dense"),
    (r"^text_encoder\.layers", "text_encoder.encoder.layer"),
)
_MUTR: Renames = (
    (r"^text_projection", "resizer.fc"),
    (r"^text_norm", "resizer.layer_norm"),
    (r"^fusion", "fusion_module.multihead_attn"),
    (r"^aggregation_attention", "MTA.layers.0.multihead_attn"),
    (r"^aggregation_residual", "MTA.layers.0.residual1"),
    (r"^aggregation_ffn", "MTA.layers.0.ffn2"),
    (r"^clip_query_start", "mti.query_feat.weight"),
    (r"^pixel_decoder\.output", "pixel_decoder.mask_features"),
    (
        r"stages\.(\d)\.(adapter|layer)(_norm)?",
        lambda m: f"{m[2]}_{int(m[1]) + 1}{'.norm' if m[3] else ''}",
    ),
    (r"^pixel_decoder\.stages\.(\d)", lambda m: f"pixel_decoder.cross_attn_{int(m[1]) + 1}"),
)
_SOC: Renames = (
    (r"^text_projection", "txt_proj.fc"),
    (r"^text_norm", "txt_proj.layer_norm"),
    (r"^pooler", "text_encoder.pooler.dense"),
    (r"^fusion", "vlf.multihead_attn"),
    (r"^reverse_fusion", "lvf.multihead_attn"),
    (r"^pixel_decoder\.output", "spatial_decoder.out_lay"),
    (r"^pixel_decoder\.convs\.(\d)", lambda m: f"spatial_decoder.lay{int(m[1]) + 1}"),
    (r"^pixel_decoder\.norms\.(\d)", lambda m: f"spatial_decoder.gn{int(m[1]) + 1}"),
    (r"^pixel_decoder\.stages\.(\d)\.adapter", lambda m: f"spatial_decoder.adapter{3 - int(m[1])}"),
)
_SHARED: Renames = (
    (r"^backbone\.", BACKBONE_PREFIX),
    (r"^level_convs\.(\d)", r"input_proj.\1.0"),
    (r"^level_norms\.(\d)", r"input_proj.\1.1"),
    (r"^transformer\.(encoder|decoder)", r"\g<0>.layers"),
    (r"^transformer\.(?=query_embed|bbox_embed)|^mask_head\.", ""),
    (r"(query_embed|fq_pos)$", r"\1.weight"),
    (r"layers\.(\d+)\.frame_attention", r"enc_self_attn.\1.self_attn"),
    (r"layers\.(\d+)\.frame_residual", r"enc_self_attn.\1"),
    (r"layers\.(\d+)\.frame_ffn", r"enc_ffn.\1"),
    (r"layers\.(\d+)\.cross_attention", r"transformer_cross_attention_layers.\1.multihead_attn"),
    (r"layers\.(\d+)\.self_attention", r"transformer_self_attention_layers.\1.self_attn"),
    (r"layers\.(\d+)\.(cross|self)_residual", r"transformer_\2_attention_layers.\1"),
    (r"layers\.(\d+)\.clip_ffn", r"transformer_ffn_layers.\1"),
    (r"ffn(\d)\.residual\.norm|residual(\d)\.norm", r"norm\1\2"),
    (r"\.residual\.norm", ".norm"),
    (r"(ffn\d\.)?mlp\.hidden\.0", "linear1"),
    (r"(ffn\d\.)?mlp\.final", "linear2"),
    (r"\.hidden\.", ".layers."),
    (r"\.final\.", ".layers.2."),
)


@cache
def get_renames(architecture: ReferringArchitecture) -> Renames:
    backbones = {"resnet": _RESNET, "swin": _SWIN, "video": _VIDEO_SWIN}
    backbone = next(x for name, x in backbones.items() if architecture.backbone.startswith(name))
    return (*backbone, *_ROBERTA, *(_MUTR if architecture.variant == "mutr" else _SOC), *_SHARED)
