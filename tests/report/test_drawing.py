"""The process that draws the figures of `wring audit`."""

import subprocess
import sys

import pytest

import wring_jax as wj
from wring_jax.report import drawing


@pytest.fixture(scope="module")
def result():
    gallery, queries = wj.load_demo()
    return wj.run_audit(gallery, queries, debias="colour", watch="shape", bootstraps=10, methods={"投影": "projection"})


def test_it_draws_what_this_process_would(result, tmp_path, monkeypatch):
    here, there = tmp_path / "here", tmp_path / "there"
    here.mkdir(), there.mkdir()
    warnings = drawing.draw_here(result, here)
    monkeypatch.setattr(drawing, "draw_here", lambda *_: pytest.fail("the process failed"))
    with drawing.drawing_process() as draw:
        assert draw(result, there) == warnings != []
    assert (there / "tradeoff.png").read_bytes() == (here / "tradeoff.png").read_bytes()
    assert (there / "tradeoff.pdf").exists()


def test_its_errors_reach_the_caller(result, tmp_path):
    with drawing.drawing_process() as draw, pytest.raises(FileNotFoundError):
        draw(result, tmp_path / "absent")


def test_drawing_does_not_load_jax():
    subprocess.run(
        [sys.executable, "-c", "import sys, wring_jax.report.figures; sys.exit('jax' in sys.modules)"], check=True
    )
