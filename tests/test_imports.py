import ast

import pytest

from tests.support import ROOT

# A package may import only those before it, and the modules beside them.
PACKAGES = "configs layers media models tasks data_pipelines weights inference evaluation training parity benchmark cli".split()  # noqa: E501, SIM905
TENSORFLOW_USERS = {"data_pipelines", "training"}


@pytest.mark.parametrize("package", PACKAGES)
def test_package_imports_only_earlier_packages(package):
    imported = set()
    for path in (ROOT / "mmc_jax" / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                imported |= {
                    f"{prefix}{x.name}".removeprefix("mmc_jax.").split(".")[0] for x in node.names
                }
    assert imported
    assert not imported & set(PACKAGES[PACKAGES.index(package) + 1 :])
    assert package in TENSORFLOW_USERS or not imported & {
        "tensorflow",
        "tensorflow_datasets",
        "clu",
    }


def test_every_package_is_ordered():
    assert {path.parent.name for path in ROOT.glob("mmc_jax/*/__init__.py")} == set(PACKAGES)
