"""import-linter checks the layers. This checks the files within them."""

import ast
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "wring_jax"


def imports_by_file():
    """Also those inside a function, and those for type checkers."""
    files = {".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}
    files = {name.removesuffix(".__init__"): path for name, path in files.items()}

    def imported(path):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom):
                yield from (
                    name if (name := f"{node.module}.{each.name}") in files else node.module for each in node.names
                )

    return {name: set(imported(path)) & files.keys() for name, path in files.items()}


def test_no_files_import_each_other_in_a_circle():
    graph = imports_by_file()
    TopologicalSorter(graph).prepare()
    graph["wring_jax.errors"].add("wring_jax.audit.api")
    with pytest.raises(CycleError):
        TopologicalSorter(graph).prepare()
