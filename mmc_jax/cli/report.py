"""The `report` command."""

from argparse import Namespace

from mmc_jax.evaluation.report import format_report
from mmc_jax.evaluation.results import get_result_path, read_result
from mmc_jax.files import report_malformed_file


def run(arguments: Namespace) -> None:
    results = {}
    for workdir in arguments.workdirs:
        path = get_result_path(workdir)
        results[str(workdir)] = read_result(path)
        # Formatting each result alone first attributes a malformed one to its file.
        with report_malformed_file(path, "a result written by `eval`"):
            format_report({str(workdir): results[str(workdir)]})
    print(format_report(results))
