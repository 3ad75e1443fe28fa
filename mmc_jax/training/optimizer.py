"""The optimiser and its learning-rate schedule."""

import optax

from mmc_jax.errors import check_choice, check_minimum

WARMUP_FRACTION = 0.05


def create_optimizer(
    learning_rate: float, weight_decay: float, schedule: str, step_count: int
) -> optax.GradientTransformation:
    """Returns AdamW. The `cosine` schedule warms up linearly and reaches 0 after the last step."""
    check_minimum("train.learning_rate", learning_rate, 0)
    check_minimum("train.weight_decay", weight_decay, 0)
    check_choice("train.schedule", schedule, ("constant", "cosine"))
    if schedule == "constant":
        return optax.adamw(learning_rate, weight_decay=weight_decay)
    warmup_steps = int(WARMUP_FRACTION * step_count)
    rate = optax.warmup_cosine_decay_schedule(0, learning_rate, warmup_steps, step_count)
    return optax.adamw(rate, weight_decay=weight_decay)
