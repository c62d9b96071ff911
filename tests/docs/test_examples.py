"""The notebooks and the README's examples run. They share a kernel, whose start and imports cost more than they do."""

import base64
import io
import re
from decimal import Decimal
from pathlib import Path

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook
from PIL import Image

from tests.encoders.tiny import write_tiny_checkpoint

ROOT = Path(__file__).parents[2]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
NUMBER = re.compile(r"(-?\d+\.\d+(?:e[-+]?\d+)?|-?\d+e[-+]?\d+)")
SIGLIP = "google/siglip-base-patch16-224"
# SigLIP is too large a download for a test, so random vectors stand in for its texts.
WITHOUT_A_MODEL = """
import functools, numpy, wring_jax
random = numpy.random.default_rng(0)
wring_jax.embed = functools.partial(wring_jax.embed, model=lambda texts: random.normal(size=(len(texts), 768)))
"""
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Run cells in an empty namespace, and give each one's outputs. An error in a cell is raised."""
    folder = tmp_path_factory.mktemp("notebooks")
    client = NotebookClient(new_notebook(), kernel_name="python3", resources={"metadata": {"path": folder}})

    def run_cells(sources):
        client.nb = new_notebook(cells=[new_code_cell(source) for source in ["%reset -f", *sources]])
        return [client.execute_cell(cell, index).outputs for index, cell in enumerate(client.nb.cells)][1:]

    with client.setup_kernel():
        yield run_cells


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """It stands in for SigLIP in the notebooks, so it is as wide as the demo's embeddings."""
    return write_tiny_checkpoint(tmp_path_factory.mktemp("model"), dim=768, context=64)


def code_cells(path):
    return [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]


def needs_model(cell):
    return "needs-model" in cell.metadata.get("tags", ())


def kinds(outputs):
    return [sorted(output.data) for output in outputs if "data" in output]


def text_of(outputs):
    """What a cell shows in words, without the addresses of objects."""
    printed = "".join(output.text for output in outputs if output.get("name") == "stdout")
    shown = [output.data["text/plain"] for output in outputs if "data" in output]
    return re.sub(r"0x[0-9a-f]+", "", "\n".join([printed, *shown]))


def assert_same_text(text, saved):
    """Words and whole numbers are equal. Decimals may differ by what another processor's rounding can do."""
    parts, saved_parts = NUMBER.split(text), NUMBER.split(saved)
    assert [part.split() for part in parts[::2]] == [part.split() for part in saved_parts[::2]]
    for number, saved_number in zip(parts[1::2], saved_parts[1::2], strict=True):
        last_digit = 10.0 ** min(Decimal(each).as_tuple().exponent for each in (number, saved_number))
        assert float(number) == pytest.approx(float(saved_number), rel=0.01, abs=max(1.5 * last_digit, 0.002)), text


def thumbnails(outputs):
    """Each figure at a size where its marks count, and the smoothing of its letters does not."""
    figures = [
        base64.b64decode(output.data["image/png"]) for output in outputs if "image/png" in output.get("data", ())
    ]
    return [np.float32(Image.open(io.BytesIO(each)).convert("RGB").resize((32, 32))) for each in figures]


@pytest.mark.slow
@each_notebook
def test_a_notebook_runs_and_shows_what_was_saved(run, path, tiny):
    cells = code_cells(path)
    for cell, outputs in zip(cells, run(cell.source.replace(SIGLIP, str(tiny)) for cell in cells), strict=True):
        assert kinds(outputs) == kinds(cell.outputs), cell.source
        if needs_model(cell):  # the tiny model's figures are not those saved
            assert not re.search(r"\bnan\b", text_of(outputs), re.IGNORECASE), cell.source
            continue
        assert_same_text(text_of(outputs), text_of(cell.outputs))
        np.testing.assert_allclose(thumbnails(outputs), thumbnails(cell.outputs), atol=16, err_msg=cell.source)


def test_a_changed_word_count_or_figure_is_noticed():
    saved = "wring  0.177  -0.0  600 rows  3e-08"
    assert_same_text("wring 0.178  0.0  600 rows  1.2e-07", saved)
    for old, new in [("wring", "oracle"), ("0.177", "0.187"), ("0.177", "NaN"), ("600", "601")]:
        with pytest.raises(AssertionError):
            assert_same_text(saved.replace(old, new), saved)


@each_notebook
def test_a_notebook_is_saved_clean_and_keeps_to_the_public_api(path):
    cells = code_cells(path)
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    outputs = [output for cell in cells for output in cell.outputs]
    assert not [output for output in outputs if output.output_type == "error" or output.get("name") == "stderr"]
    texts = [output.get("text") or output.data["text/plain"] for output in outputs]
    assert not re.search(r"(^|[\s'\"])/\w+/", "\n".join(texts))
    assert not re.search(r"from wring_jax|wring_jax\.|\._[a-z]", "\n".join(cell.source for cell in cells))
    assert [cell.source for cell in cells if SIGLIP in cell.source and not needs_model(cell)] == []
    assert any(map(needs_model, cells)) == ("This section needs a model" in path.read_text("utf-8"))


@pytest.mark.slow
def test_the_readmes_examples_run(run):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)
    _, first, *_, (shape,) = run([WITHOUT_A_MODEL, *examples, "gaps[jax.numpy.isfinite(gaps).all(axis=1)].shape"])
    assert thumbnails(first), "the first example shows no pictures"
    assert shape.data["text/plain"] == "(50, 100)"
