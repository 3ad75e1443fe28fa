"""SAM 2.1's memory as a fixed-shape state, so that tracking compiles once. Axis `b` is objects."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from mmc_jax.errors import InputError
from mmc_jax.layers.resize import Size
from mmc_jax.models.sam2.image_encoder import CHANNELS

MEMORY_CHANNELS = 64
MAX_MAP_AGE = 6  # The weights have one code for each age up to this.
MAX_POINTER_AGE = 15


class Bank(NamedTuple):
    """A first-in, first-out buffer whose slot 0 is the newest."""

    values: Float[Array, "b slot ..."]
    frames: Int[Array, "b slot"]
    is_filled: Bool[Array, "b slot"]

    def push(self, value: Float[Array, "b ..."], frame: ArrayLike) -> "Bank":
        def shift(slots: Array, newest: ArrayLike) -> Array:
            return jnp.roll(slots, 1, axis=1).at[:, 0].set(jnp.asarray(newest, slots.dtype))

        return Bank(*map(shift, self, (value, frame, True)))

    def get_ages(self, frame: ArrayLike, direction: ArrayLike) -> Int[Array, "b slot"]:
        """Returns how many frames ago each slot was stored, when moving in `direction`."""
        return (frame - self.frames) * direction


class MemoryEntry(NamedTuple):
    """What one frame contributes."""

    feature_map: Float[Array, "b h w 64"]
    pointer: Float[Array, "b 256"]


class Memory(NamedTuple):
    """Prompted frames stay until further prompts evict them. Tracked frames expire by age."""

    prompt_maps: Bank
    prompt_pointers: Bank
    recent_maps: Bank
    recent_pointers: Bank
    pointer_age_unit: Float[Array, ""]  # Pointer ages are encoded as multiples of this.

    def add_prompted_frame(self, entry: MemoryEntry, frame: ArrayLike) -> "Memory":
        return self._replace(
            prompt_maps=self.prompt_maps.push(entry.feature_map, frame),
            prompt_pointers=self.prompt_pointers.push(entry.pointer, frame),
        )

    def add_tracked_frame(self, entry: MemoryEntry, frame: ArrayLike) -> "Memory":
        return self._replace(
            recent_maps=self.recent_maps.push(entry.feature_map, frame),
            recent_pointers=self.recent_pointers.push(entry.pointer, frame),
        )


def create_memory(
    object_count: int,
    grid_size: Size,
    prompt_slots: int = 1,
    recent_slots: int = MAX_MAP_AGE,
    map_dtype: str = "bfloat16",
    frame_count: int | None = None,
) -> Memory:
    """Returns an empty memory. Attention costs the same for empty and filled slots.

    The reference implementation stores maps in bfloat16, whatever its other precision. It also
    scales pointer ages to the length of a video with fewer than 16 frames; `frame_count` is None
    for a stream of unknown length.
    """
    if prompt_slots < 1 or not 1 <= recent_slots <= MAX_MAP_AGE:
        raise InputError(
            f"prompt_slots is {prompt_slots} and recent_slots is {recent_slots}. Use at least 1 "
            f"of each, and at most {MAX_MAP_AGE} recent slots."
        )

    def create_bank(slot_count: int, value: Array) -> Bank:
        slots = (object_count, slot_count)
        values = jnp.broadcast_to(value, (*slots, *value.shape))
        return Bank(values, jnp.zeros(slots, jnp.int32), jnp.zeros(slots, bool))

    feature_map = jnp.zeros((*grid_size, MEMORY_CHANNELS), map_dtype)
    pointer = jnp.zeros(CHANNELS)
    return Memory(
        create_bank(prompt_slots, feature_map),
        create_bank(prompt_slots, pointer),
        create_bank(recent_slots, feature_map),
        create_bank(MAX_POINTER_AGE, pointer),
        jnp.float32(
            MAX_POINTER_AGE
            if frame_count is None
            else min(max(frame_count - 1, 1), MAX_POINTER_AGE)
        ),
    )
