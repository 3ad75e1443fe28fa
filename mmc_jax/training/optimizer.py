"""The optimiser and its learning-rate schedule."""

from collections.abc import Hashable
from functools import partial

import jax
import optax

from mmc_jax.errors import check_choice, check_minimum

WARMUP_FRACTION = 0.05


def create_optimizer(
    learning_rate: float, weight_decay: float, schedule: str, step_count: int
) -> optax.GradientTransformation:
    """Returns AdamW. The `cosine` schedule warms up linearly and reaches 0 after the last step.

    The `step` schedule has a tenth of the rate in the second half.
    """
    check_minimum("train.learning_rate", learning_rate, 0)
    check_minimum("train.weight_decay", weight_decay, 0)
    check_choice("train.schedule", schedule, ("constant", "cosine", "step"))
    if schedule == "constant":
        return optax.adamw(learning_rate, weight_decay=weight_decay)
    if schedule == "step":
        rate = optax.piecewise_constant_schedule(learning_rate, {-(-step_count // 2): 0.1})
        return optax.adamw(rate, weight_decay=weight_decay)
    warmup_steps = int(WARMUP_FRACTION * step_count)
    rate = optax.warmup_cosine_decay_schedule(0, learning_rate, warmup_steps, step_count)
    return optax.adamw(rate, weight_decay=weight_decay)


def create_grouped_optimizer(
    learning_rate: float,
    group_rates: dict[str, float],
    weight_decay: float,
    schedule: str,
    step_count: int,
    max_gradient_norm: float,
) -> optax.GradientTransformation:
    """Clips the global norm. `group_rates` has the rates of some of the model's attributes."""
    check_minimum("train.max_gradient_norm", max_gradient_norm, 1e-6)
    rates = group_rates | {"others": learning_rate}
    for name, rate in rates.items():
        check_minimum(f"The learning rate of {name}", rate, 0)

    def get_group(path: jax.tree_util.KeyPath, _: object) -> str:
        attribute = jax.tree_util.keystr(path[:1], simple=True)
        return attribute if attribute in rates else "others"

    optimizers: dict[Hashable, optax.GradientTransformation] = {
        name: create_optimizer(rate, weight_decay, schedule, step_count)
        for name, rate in rates.items()
    }
    return optax.chain(
        optax.clip_by_global_norm(max_gradient_norm),
        optax.partition(optimizers, partial(jax.tree.map_with_path, get_group)),
    )
