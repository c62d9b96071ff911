"""A cache that is damaged or cannot be written costs time, and nothing else."""

import os
import subprocess
import sys

import pytest

from wring_jax import WringWarning
from wring_jax.files import cache_folder


def test_an_unwritable_cache_gives_way_to_a_temporary_one(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("WRING_CACHE", str(tmp_path / "file" / "cache"))
    with pytest.warns(WringWarning, match="cannot be written.*WRING_CACHE"):
        (cache_folder("compiled") / "entry").write_text("kept")
    assert (cache_folder("compiled") / "entry").read_text() == "kept"


@pytest.mark.slow
def test_a_command_survives_damaged_programs_and_runs_without_a_cache(tmp_path):
    def run(cache):
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("JAX_", "TF_"))}
        command = [sys.executable, "-m", "wring_jax", "words", "subspace", "demo", "--first=he", "--second=she"]
        environment |= {"WRING_CACHE": str(cache), "JAX_PLATFORMS": "cpu"}
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)

    first = run(tmp_path)
    entries = list(tmp_path.glob("compiled/*-cache"))
    assert entries
    assert run(tmp_path).stderr == first.stderr  # reading a program back is silent
    for entry in entries:
        entry.write_bytes(b"cut")
    again = run(tmp_path)
    assert again.stdout == first.stdout
    homeless = run(entries[0] / "cache")
    assert homeless.stdout == first.stdout and homeless.stderr.count("cannot be written") == 1
