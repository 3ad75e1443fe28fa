"""The `compare` command."""

from argparse import Namespace

from mmc_jax.errors import InputError
from mmc_jax.parity.cases import read_case
from mmc_jax.parity.comparison import compare_case
from mmc_jax.weights.any_model import load_any_model


def run(arguments: Namespace) -> int:
    model = load_any_model(arguments.model) if arguments.model else None
    passed_count = 0
    for path in arguments.cases:
        print(path, flush=True)
        try:
            checks = compare_case(read_case(path), model)
        except (InputError, OSError) as error:
            print(f"  FAIL  not checked: {error}")
            continue
        name_width = max(len(check.name) for check in checks)
        for name, passed, detail in checks:
            print(f"  {'ok  ' if passed else 'FAIL'}  {name:{name_width}}  {detail}")
        passed_count += all(check.passed for check in checks)
    print(f"{passed_count} of {len(arguments.cases)} cases match.")
    return int(passed_count < len(arguments.cases))
