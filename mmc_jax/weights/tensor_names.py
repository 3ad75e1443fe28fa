"""The PyTorch names of each model's variables.

A table's regular expressions are applied in order to a variable's dotted path, after `kernel` and
`scale` have become `weight`.
"""

import re
from collections.abc import Callable
from functools import cache

type Renames = tuple[tuple[str, str | Callable[[re.Match[str]], str]], ...]


@cache
def apply_renames(name: str, renames: Renames) -> str:
    for pattern, replacement in renames:
        name = re.sub(pattern, replacement, name)
    return name


@cache
def find_folded_norm(layer_name: str) -> str | None:
    for pattern, replacement in FOLDED_NORMS:
        if match := re.fullmatch(pattern, layer_name):
            return match.expand(replacement)
    return None


_VGG_STAGE_STARTS = (0, 5, 10, 17, 24)
_ENCODERS = ("encoder_layer4", "encoder_layer3", "encoder_layer2")
_MIXERS = ("encoder_layer4to3", "encoder_layer3to2")
_HEAD_CONVS = ("decoder1.0", "decoder1.2", "decoder2.0", "decoder2.2")

# As in PyTorchVideo, which swaps the names of the stem's two convolutions.
X3D_NAMES: Renames = (
    (r"^spatial_conv", "blocks.0.conv.conv_t"),
    (r"^temporal_conv", "blocks.0.conv.conv_xy"),
    (r"^stages\.(\d)\.(\d+)", lambda m: f"blocks.{int(m[1]) + 1}.res_blocks.{m[2]}.branch2"),
    (r"branch2\.shortcut", "branch1_conv"),
    (r"squeeze", "norm_b.1.block.0"),
    (r"excite", "norm_b.1.block.2"),
)

# A convolution, and the batch normalisation that is folded into it at load time.
FOLDED_NORMS = (
    (r"(backbone\.(?:layer.*\.)?)conv(\d)", r"\1bn\2"),
    (r"(backbone\.layer.*\.downsample)\.0", r"\1.1"),
    (r"(.*blocks\.0)\.conv\.conv_xy", r"\1.norm"),
    (r"(.*branch2)\.conv_b", r"\1.norm_b.0"),
    (r"(.*branch2)\.conv_([ac])", r"\1.norm_\2"),
    (r"(.*blocks\.[2-4]\.res_blocks\.0\.branch1)_conv", r"\1_norm"),
)

FEWSHOT_NAMES: Renames = (
    (r"(?<=^dynamic_backbone\.).+", lambda m: apply_renames(m[0], X3D_NAMES)),
    (r"\bquery_conv\b", "conv1"),
    (r"\bsupport_conv\b", "conv2"),
    (
        r"^backbone\.stages\.(\d)\.(\d)\.(?=weight|bias)",
        lambda m: f"backbone.features.{_VGG_STAGE_STARTS[int(m[1])] + 2 * int(m[2])}.",
    ),
    (r"^backbone\.stages\.(\d)", lambda m: f"backbone.layer{int(m[1]) + 1}"),
    (r"\.downsample\.", ".downsample.0."),
    (r"^squeeze\.encoders\.(\d)", lambda m: f"hpn_learner.{_ENCODERS[int(m[1])]}"),
    (r"^squeeze\.mixers\.(\d)", lambda m: f"hpn_learner.{_MIXERS[int(m[1])]}"),
    (r"\.convs\.(\d)", lambda m: f".{3 * int(m[1])}"),
    (r"\.norms\.(\d)", lambda m: f".{3 * int(m[1]) + 1}"),
    (r"^head\.conv(\d)", lambda m: f"hpn_learner.{_HEAD_CONVS[int(m[1]) - 1]}"),
    (r"^decoder\.", "mmc_decoder."),
    (r"^(embedding|mixers|classifier)\.", r"matcher.\g<0>"),
    (r"(?<=^backbone\.)(?!features|layer|conv1).+", lambda m: apply_renames(m[0], DINOV2_NAMES)),
)

# As in the safetensors files of facebook/dinov2-*.
DINOV2_NAMES: Renames = (
    (r"^patch_embedding", "embeddings.patch_embeddings.projection"),
    (r"^class_token", "embeddings.cls_token"),
    (r"^position_code", "embeddings.position_embeddings"),
    (r"^blocks", "encoder.layer"),
    (r"attention\.output", "attention.output.dense"),
    (r"attention\.(query|key|value)", r"attention.attention.\1"),
    (r"attention_norm", "norm1"),
    (r"mlp_norm", "norm2"),
    (r"attention_gain", "layer_scale1.lambda1"),
    (r"mlp_gain", "layer_scale2.lambda1"),
    (r"hidden\.0", "fc1"),
    (r"mlp\.final", "mlp.fc2"),
    (r"^final_norm", "layernorm"),
)

# As in the safetensors files of facebook/sam2.1-hiera-*.
SAM2_NAMES: Renames = (
    (r"^image_encoder\.laterals", "vision_encoder.neck.convs"),
    (r"^image_encoder\.fine_projection", "mask_decoder.conv_s0"),
    (r"^image_encoder\.medium_projection", "mask_decoder.conv_s1"),
    (r"^image_encoder\.trunk", "vision_encoder.backbone"),
    (r"\.patch_embedding", ".patch_embed.projection"),
    (r"\.global_position_code", ".pos_embed"),
    (r"\.window_position_code", ".pos_embed_window"),
    (r"(blocks\.\d+)\.qkv", r"\1.attn.qkv"),
    (r"(blocks\.\d+)\.output", r"\1.attn.proj"),
    (r"\.shortcut", ".proj"),
    (r"^prompt_encoder\.grid_frequencies", "shared_image_embedding.positional_embedding"),
    (r"\.point_frequencies", ".shared_embedding.positional_embedding"),
    (r"\.label_codes", ".point_embed.weight"),
    (r"\.no_point_code", ".not_a_point_embed.weight"),
    (r"\.no_mask_code", ".no_mask_embed.weight"),
    (
        r"^prompt_encoder\.mask_stages\.(\d)\.conv",
        lambda m: f"prompt_encoder.mask_embed.conv{int(m[1]) + 1}",
    ),
    (
        r"^prompt_encoder\.mask_stages\.(\d)\.norm",
        lambda m: f"prompt_encoder.mask_embed.layer_norm{int(m[1]) + 1}",
    ),
    (r"^prompt_encoder\.mask_projection", "prompt_encoder.mask_embed.conv3"),
    (r"\.object_token", ".obj_score_token"),
    (r"_tokens?$", r"\g<0>.weight"),
    (r"^mask_decoder\.blocks", "mask_decoder.transformer.layers"),
    (r"\.token_attention", ".cross_attn_token_to_image"),
    (r"\.image_attention", ".cross_attn_image_to_token"),
    (r"\.final_attention", ".transformer.final_attn_token_to_image"),
    (r"^mask_decoder\.final_norm", "mask_decoder.transformer.layer_norm_final_attn"),
    (r"\.upsamplers\.(\d)", lambda m: f".upscale_conv{int(m[1]) + 1}"),
    (r"\.upsampling_norm", ".upscale_layer_norm"),
    (r"\.mask_heads", ".output_hypernetworks_mlps"),
    (r"\.iou_head", ".iou_prediction_head"),
    (r"\.object_head", ".pred_obj_score_head"),
    (r"^memory_encoder\.mask_stages", "memory_encoder.mask_downsampler.layers"),
    (r"^memory_encoder\.mask_projection", "memory_encoder.mask_downsampler.final_conv"),
    (r"^memory_encoder\.blocks(\.\d)\.mlp\.hidden\.0", r"memory_encoder.blocks\1.pointwise_conv1"),
    (r"^memory_encoder\.blocks(\.\d)\.mlp\.final", r"memory_encoder.blocks\1.pointwise_conv2"),
    (r"^memory_encoder\.blocks", "memory_encoder.memory_fuser.layers"),
    (r"\.gain$", ".scale"),
    (r"^memory_encoder\.absence_code", "occlusion_spatial_embedding_parameter"),
    (r"^memory_attention\.age_codes", "memory_temporal_positional_encoding"),
    (r"^memory_attention\.pointer_age_projection", "temporal_positional_encoding_projection_layer"),
    (r"^memory_attention\.blocks(\.\d)\.mlp\.hidden\.0", r"memory_attention.blocks\1.linear1"),
    (r"^memory_attention\.blocks(\.\d)\.mlp\.final", r"memory_attention.blocks\1.linear2"),
    (r"^memory_attention\.blocks", "memory_attention.layers"),
    (r"\.cross_attention", ".cross_attn_image"),
    (r"\.self_attention", ".self_attn"),
    (r"^no_memory_code", "no_memory_embedding"),
    (r"^pointer_head", "object_pointer_proj"),
    (r"^mask_prompt_conv", "mask_downsample"),
    (r"\.(q)uery\.|\.(k)ey\.|\.(v)alue\.|\.(o)utput\.", r".\1\2\3\4_proj."),
    (r"\.norms\.(\d)", lambda m: f".layer_norm{int(m[1]) + 1}"),
    (r"\.(final_)?norm\.", ".layer_norm."),
    (r"\.hidden\.0", ".proj_in"),
    (r"\.hidden\.1", ".layers.0"),
    (r"\.final\.", ".proj_out."),
)
