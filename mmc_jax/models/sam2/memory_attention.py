"""SAM 2.1's memory attention, which conditions a frame's features on each object's memory."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from einops import rearrange, repeat
from flax import nnx
from jaxtyping import Array, ArrayLike, Bool, Float

from mmc_jax.layers.attention import Tokens, attend
from mmc_jax.layers.compilation import call_traced_once
from mmc_jax.layers.linear import create_embedding, create_linear
from mmc_jax.layers.normalization import create_layer_norm
from mmc_jax.layers.position_code import create_sine_code, permute_like_rotated, rotate_by_position
from mmc_jax.layers.transformer import Mlp
from mmc_jax.models.sam2.hiera import Grid
from mmc_jax.models.sam2.image_encoder import CHANNELS
from mmc_jax.models.sam2.memory import MAX_MAP_AGE, MAX_POINTER_AGE, MEMORY_CHANNELS, Memory

TOKENS_PER_POINTER = CHANNELS // MEMORY_CHANNELS


class Context(NamedTuple):
    """What is attended to: maps, whose keys are rotated by position, and then pointers."""

    map_keys: Float[Array, "b ... h w c"]
    pointer_keys: Tokens | None
    values: Tokens
    is_valid: Bool[Array, "b n"] | None


def _flatten(x: Array) -> Tokens:
    return x.reshape(len(x), -1, x.shape[-1])


class RotaryAttention(nnx.Module):
    """Single-head attention with axial rotary positions."""

    def __init__(self, context_channels: int, *, rngs: nnx.Rngs) -> None:
        self.query = create_linear(CHANNELS, CHANNELS, rngs=rngs)
        self.key = create_linear(context_channels, CHANNELS, rngs=rngs)
        self.value = create_linear(context_channels, CHANNELS, rngs=rngs)
        self.output = create_linear(CHANNELS, CHANNELS, rngs=rngs)

    def __call__(self, x: Grid, context: Context) -> Grid:
        queries = _flatten(rotate_by_position(self.query(x)))
        keys = _flatten(rotate_by_position(self.key(context.map_keys)))
        if context.pointer_keys is not None:
            keys = jnp.concatenate([keys, permute_like_rotated(self.key(context.pointer_keys))], 1)
        # Attention weights sum to 1, so the value projection can follow them. The memory's values
        # are then mixed at 64 channels instead of 256.
        mixed = attend(queries, keys, context.values, 1, context.is_valid)
        return self.output(self.value(mixed)).reshape(-1, *x.shape[1:])


class MemoryAttentionBlock(nnx.Module):
    def __init__(self, *, rngs: nnx.Rngs) -> None:
        self.self_attention = RotaryAttention(CHANNELS, rngs=rngs)
        self.cross_attention = RotaryAttention(MEMORY_CHANNELS, rngs=rngs)
        self.mlp = Mlp((CHANNELS, 2048, CHANNELS), rngs=rngs)
        self.norms = nnx.List(create_layer_norm(CHANNELS, rngs=rngs) for _ in range(3))

    def __call__(self, x: Grid, memory: Context) -> Grid:
        normalized = self.norms[0](x)
        x += self.self_attention(normalized, Context(normalized, None, _flatten(normalized), None))
        x += self.cross_attention(self.norms[1](x), memory)
        return x + self.mlp(self.norms[2](x))


class MemoryAttention(nnx.Module):
    def __init__(self, *, rngs: nnx.Rngs) -> None:
        # Row a - 1 is the code of age a, and the last row that of a prompted frame.
        self.age_codes = create_embedding(MAX_MAP_AGE + 1, 1, 1, MEMORY_CHANNELS, rngs=rngs)
        self.pointer_age_projection = create_linear(CHANNELS, MEMORY_CHANNELS, rngs=rngs)
        self.blocks = nnx.List(MemoryAttentionBlock(rngs=rngs) for _ in range(4))
        self.final_norm = create_layer_norm(CHANNELS, rngs=rngs)

    def __call__(
        self, coarse: Grid, memory: Memory, frame: ArrayLike, direction: ArrayLike
    ) -> Grid:
        """Returns one map per object from the frame's single `coarse` map."""
        maps, map_keys, is_valid_map = self._read_maps(memory, frame, direction)
        pointers, pointer_keys, is_valid_pointer = self._read_pointers(memory, frame, direction)
        context = Context(
            map_keys,
            pointer_keys,
            jnp.concatenate([_flatten(maps), pointers], axis=1),
            jnp.concatenate([is_valid_map, is_valid_pointer], axis=1),
        )
        x = coarse + 0.1 * create_sine_code(coarse.shape[1:3], CHANNELS)
        for block in self.blocks:
            x = call_traced_once(block, x, context)
        return self.final_norm(x)

    def _read_maps(
        self, memory: Memory, frame: ArrayLike, direction: ArrayLike
    ) -> tuple[Array, Array, Array]:
        prompts, recent = memory.prompt_maps, memory.recent_maps
        ages = recent.get_ages(frame, direction)
        is_recent = recent.is_filled & (ages >= 1) & (ages <= MAX_MAP_AGE)
        code_rows = [jnp.full_like(prompts.frames, MAX_MAP_AGE), jnp.where(is_recent, ages - 1, 0)]
        maps = jnp.concatenate([prompts.values, recent.values], axis=1).astype(jnp.float32)
        height, width = maps.shape[2:4]
        codes = self.age_codes[...][jnp.concatenate(code_rows, axis=1)]
        codes += create_sine_code((height, width), MEMORY_CHANNELS)
        is_valid = jnp.concatenate([prompts.is_filled, is_recent], axis=1)
        return maps, maps + codes, repeat(is_valid, "b slot -> b (slot n)", n=height * width)

    def _read_pointers(
        self, memory: Memory, frame: ArrayLike, direction: ArrayLike
    ) -> tuple[Tokens, Tokens, Array]:
        prompts, recent = memory.prompt_pointers, memory.recent_pointers
        prompt_ages, recent_ages = (bank.get_ages(frame, direction) for bank in (prompts, recent))
        # Unlike its map, a prompt's pointer is used only once tracking has passed its frame.
        is_recent = recent.is_filled & (recent_ages >= 1) & (recent_ages <= MAX_POINTER_AGE)
        is_valid = jnp.concatenate([prompts.is_filled & (prompt_ages >= 0), is_recent], axis=1)

        frequencies = 10000.0 ** -(np.arange(CHANNELS // 2) // 2 / (CHANNELS // 4))
        ages = jnp.concatenate([prompt_ages, recent_ages], axis=1)
        angles = ages[..., None] / memory.pointer_age_unit * frequencies
        codes = self.pointer_age_projection(jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], -1))

        pointers = jnp.concatenate([prompts.values, recent.values], axis=1)
        tokens = rearrange(pointers, "b slot (n c) -> b (slot n) c", n=TOKENS_PER_POINTER)
        codes, is_valid = (jnp.repeat(x, TOKENS_PER_POINTER, axis=1) for x in (codes, is_valid))
        return tokens, tokens + codes, is_valid
