"""The notebooks and the README's examples run. They share a kernel, whose start and imports cost more than they do."""

import os
import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook

from wring_jax.files import cache_folder

ROOT = Path(__file__).parents[2]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Run cells in an empty namespace, and give each one's outputs. An error in a cell is raised."""
    folder = tmp_path_factory.mktemp("notebooks")
    client = NotebookClient(new_notebook(), kernel_name="python3", resources={"metadata": {"path": folder}})

    def run_cells(sources):
        client.nb = new_notebook(cells=[new_code_cell(source) for source in ["%reset -f", *sources]])
        return [client.execute_cell(cell, index).outputs for index, cell in enumerate(client.nb.cells)][1:]

    # The commands' cache of compiled code, which other tests fill and use too.
    cache = {
        "JAX_COMPILATION_CACHE_DIR": str(cache_folder("compiled")),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    with client.setup_kernel(env=os.environ | cache):
        yield run_cells


def code_cells(path):
    return [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]


def kinds(outputs):
    return [sorted(output.data) for output in outputs if "data" in output]


@each_notebook
def test_a_notebook_runs_and_shows_what_was_saved(run, path):
    cells = code_cells(path)
    assert [kinds(outputs) for outputs in run(cell.source for cell in cells)] == [kinds(c.outputs) for c in cells]


@each_notebook
def test_a_notebook_is_saved_clean_and_keeps_to_the_public_api(path):
    cells = code_cells(path)
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    outputs = [output for cell in cells for output in cell.outputs]
    assert not [output for output in outputs if output.output_type == "error" or output.get("name") == "stderr"]
    texts = [output.get("text") or output.data["text/plain"] for output in outputs]
    assert not re.search(r"(^|[\s'\"])/\w+/", "\n".join(texts))
    assert not re.search(r"from wring_jax|wring_jax\.|\._[a-z]", "\n".join(cell.source for cell in cells))


def test_the_readmes_examples_run(run):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)
    first, *_, (shape,) = run([*examples, "gaps[jax.numpy.isfinite(gaps).all(axis=1)].shape"])
    assert first, "the first example shows nothing"
    assert shape.data["text/plain"] == "(50, 100)"
