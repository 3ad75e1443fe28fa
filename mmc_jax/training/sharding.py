"""The device mesh, and how batches and variables are laid out on it."""

from typing import Any

import jax
import numpy as np
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec

from mmc_jax.errors import InputError
from mmc_jax.tasks.task import Batch

type AnyMesh = Mesh | AbstractMesh

# A batch is split over both axes, and a variable over the second.
AXES = REPLICA_AXIS, SHARD_AXIS = ("replica", "shard")
AXIS_TYPES = (AxisType.Auto, AxisType.Auto)
MIN_SHARDED_SIZE = 1024  # Gathering a smaller variable costs more than storing it everywhere.


def create_mesh(shard_count: int = 1) -> Mesh:
    """`shard_count` devices share one copy of the variables. -1 means all devices."""
    device_count = jax.device_count()
    divisors = [n for n in range(1, device_count + 1) if device_count % n == 0]
    if shard_count not in (-1, *divisors):
        raise InputError(
            f"mesh.shard_count is {shard_count}, but there are {device_count} devices. Use -1 for "
            f"all of them, or one of: {', '.join(map(str, divisors))}."
        )
    shard_count = device_count if shard_count == -1 else shard_count
    return jax.make_mesh((device_count // shard_count, shard_count), AXES, AXIS_TYPES)


def check_batch_size(batch_size: int, device_count: int, accumulation_steps: int) -> None:
    unit = device_count * max(accumulation_steps, 1)
    if batch_size % unit:
        lower = batch_size // unit * unit
        nearest = " or ".join(str(size) for size in (lower, lower + unit) if size)
        parts = f" in {accumulation_steps} accumulation steps" if accumulation_steps > 1 else ""
        raise InputError(
            f"train.batch_size is {batch_size}, which {device_count} devices cannot share "
            f"equally{parts}. Use {nearest}."
        )


def get_replicated_sharding(mesh: AnyMesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def get_batch_sharding(mesh: AnyMesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(AXES))


def get_variable_shardings(variables: Any, mesh: AnyMesh) -> Any:
    """Splits each array along its longest axis that the shard count divides."""
    shard_count = mesh.shape[SHARD_AXIS]

    def get_sharding(x: Any) -> NamedSharding:
        lengths = [0 if length % shard_count else length for length in x.shape]
        if shard_count == 1 or x.size < MIN_SHARDED_SIZE or not any(lengths):
            return get_replicated_sharding(mesh)
        return NamedSharding(mesh, PartitionSpec(*[None] * int(np.argmax(lengths)), SHARD_AXIS))

    return jax.tree.map(get_sharding, variables)


def shard_variables[T](variables: T, mesh: Mesh) -> T:
    """Every process passes the same, whole values."""

    def shard(x: Any, sharding: NamedSharding) -> jax.Array:
        return jax.make_array_from_callback(x.shape, sharding, np.array(x).__getitem__)

    return jax.tree.map(shard, variables, get_variable_shardings(variables, mesh))


def gather_variables[T](variables: T, mesh: Mesh) -> T:
    """Returns whole NumPy arrays. Every process must call this."""
    replicate = jax.jit(lambda x: x, out_shardings=get_replicated_sharding(mesh))
    return jax.device_get(replicate(variables))


def list_local_batch_indices(batch_size: int, mesh: Mesh) -> list[int]:
    """Returns the examples of the global batch that this process's devices hold, in order."""
    slices = get_batch_sharding(mesh).addressable_devices_indices_map((batch_size,)).values()
    return sorted(i for index in slices if index for i in range(batch_size)[index[0]])


def shard_batch(local_batch: Batch, mesh: Mesh) -> Batch:
    """Returns the global batch, given the examples of `list_local_batch_indices`."""
    return jax.make_array_from_process_local_data(get_batch_sharding(mesh), local_batch)
