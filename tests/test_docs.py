import re
import shlex

import pytest

from mmc_jax.cli.arguments import parse_arguments
from mmc_jax.cli.config_files import load_config
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = [
    command
    for page in PAGES
    for command in re.findall(r"^mmc (.*)", page.read_text().replace("\\\n", ""), re.MULTILINE)
]


@pytest.mark.parametrize("command", COMMANDS)
def test_documented_command_parses(command):
    arguments = parse_arguments(shlex.split(command))
    assert (ROOT / "mmc_jax/cli" / f"{arguments.module}.py").is_file()
    if getattr(arguments, "config", None):
        load_config(arguments.config, arguments.overrides)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    targets = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
