"""The MMC decoder: attention between pixels and a learned memory across three levels."""

from functools import partial

import jax.numpy as jnp
from einops import rearrange
from flax import nnx
from jaxtyping import Array, Float

from mmc_jax.layers.attention import Tokens
from mmc_jax.layers.computation import run_block
from mmc_jax.layers.dropout import DropoutKeys
from mmc_jax.layers.linear import create_embedding, create_linear, einsum
from mmc_jax.layers.normalization import create_layer_norm
from mmc_jax.layers.position_code import create_sine_code
from mmc_jax.layers.resize import resize
from mmc_jax.layers.transformer import MinimalAttentionLayer, TransformerLayer
from mmc_jax.models.architecture import Architecture

type ClipMap = Float[Array, "b t h w c"]

LEVEL_COUNT = 3


def get_level_schedule(architecture: Architecture) -> tuple[int, ...]:
    """Returns the level that each step visits. Level 0 is the coarsest."""
    if architecture.variant != "multigrid":
        return (0, 1, 2) * architecture.iterations
    cycle_count = architecture.iterations if architecture.equations == "printed" else 1
    return (0, 1, 2, 1, 0, 1, 2) * cycle_count


def flatten_tokens(x: Float[Array, "... t h w c"]) -> Float[Array, "... n c"]:
    return rearrange(x, "... t h w c -> ... (t h w) c")


class MmcDecoder(nnx.Module):
    """Turns the three levels of a clip into one map at the finest level.

    In the `stacked` and `multigrid` variants, pixels attend to `memory`. In `query`, `memory`
    holds the initial queries, which attend to the pixels.
    """

    def __init__(self, architecture: Architecture, *, rngs: nnx.Rngs) -> None:
        channels, memory_size = architecture.channels[-1], architecture.memory_size
        is_query = architecture.variant == "query"
        self.is_printed = architecture.equations == "printed"
        self.schedule = get_level_schedule(architecture)

        def create_layer() -> MinimalAttentionLayer | TransformerLayer:
            if self.is_printed:
                return MinimalAttentionLayer(channels, architecture.head_count, rngs=rngs)
            return TransformerLayer(
                channels,
                architecture.head_count,
                architecture.hidden_channels,
                architecture.dropout_rate,
                self_attention=is_query or architecture.pixel_self_attention,
                rngs=rngs,
            )

        self.projections = nnx.List(
            create_linear(channels, channels, rngs=rngs) for _ in range(LEVEL_COUNT)
        )
        self.level_code = create_embedding(LEVEL_COUNT, channels, rngs=rngs)
        self.memory = create_embedding(memory_size, channels, rngs=rngs)
        self.memory_code = create_embedding(memory_size, channels, rngs=rngs)
        self.layers = nnx.List(create_layer() for _ in self.schedule)
        self.final_norm = None if self.is_printed else create_layer_norm(channels, rngs=rngs)
        self.readout = (
            create_linear(channels + memory_size, channels, rngs=rngs) if is_query else None
        )

    def __call__(self, levels: list[ClipMap], dropout: DropoutKeys | None = None) -> ClipMap:
        maps = [project(x) for project, x in zip(self.projections, levels, strict=True)]
        codes = [
            self.level_code[index] + flatten_tokens(create_sine_code(x.shape[1:-1], x.shape[-1]))
            for index, x in enumerate(maps)
        ]
        if self.readout is None:
            return self._normalize_output(self._update_pixels(maps, codes, dropout))

        queries = self._normalize_output(self._update_queries(maps, codes, dropout))
        similarities = einsum("bthwc,bnc->bthwn", maps[-1], queries * queries.shape[-1] ** -0.5)
        return self.readout(jnp.concatenate([maps[-1], similarities], axis=-1))

    def _update_pixels(
        self, maps: list[ClipMap], codes: list[Array], dropout: DropoutKeys | None
    ) -> ClipMap:
        maps, output = list(maps), None
        for layer, level in zip(self.layers, self.schedule, strict=True):
            x = maps[level]
            if output is not None:
                x += resize(output, (x.shape[2], x.shape[3]), "half_pixel")
            if self.is_printed:  # Equation 3 accumulates; by default a revisit starts afresh.
                maps[level] = x
            memory = self.memory[...][None]
            inputs = flatten_tokens(x), codes[level], memory, self.memory_code[...]
            tokens = run_block(partial(layer, dropout=dropout), *inputs)
            output = tokens.reshape(x.shape)
        assert output is not None
        return output

    def _update_queries(
        self, maps: list[ClipMap], codes: list[Array], dropout: DropoutKeys | None
    ) -> Tokens:
        queries = jnp.broadcast_to(self.memory[...], (len(maps[0]), *self.memory.shape))
        for layer, level in zip(self.layers, self.schedule, strict=True):
            pixels = flatten_tokens(maps[level])
            inputs = queries, self.memory_code[...], pixels, codes[level]
            queries = run_block(partial(layer, dropout=dropout), *inputs)
        return queries

    def _normalize_output(self, x: Array) -> Array:
        return x if self.final_norm is None else self.final_norm(x)
