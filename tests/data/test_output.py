"""Scratch folders, hashes, and how warnings and errors reach the user."""

import hashlib
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
import numpy as np
import pytest

from wring_jax.errors import InputError, WringWarning, collect_warnings, hide_warnings, warn
from wring_jax.files import atomic_write, digest

WRITER = """
import sys, pathlib
from wring_jax.files import atomic_write
with atomic_write(pathlib.Path(sys.argv[1])) as scratch:
    scratch.write_text("half")
    print(scratch, flush=True)
    input()
"""


@pytest.mark.slow
def test_a_dead_runs_scratch_is_cleared_and_a_live_runs_is_kept(tmp_path):
    def write(name):
        with atomic_write(tmp_path / name) as scratch:
            scratch.write_text(name)

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WRITER, tmp_path / "other"], **pipes) as other:
        assert other.stdout.readline()
        with atomic_write(tmp_path / "outer") as scratch:
            scratch.write_text("ours")
            write("a")
        assert [path.read_text() for path in tmp_path.glob(".partial-*/other")] == ["half"]
        other.kill()
    (tmp_path / ".partial-older").mkdir()
    write("b")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b", "outer"]


def test_a_run_gives_each_warning_once_and_lists_them():
    with pytest.warns() as caught, collect_warnings() as outer:
        with hide_warnings():
            warn("second")
        warn("first")
        with collect_warnings() as inner:
            for text in ("second", "first", "second"):
                warn(text)
        warnings.warn("another library's", DeprecationWarning, stacklevel=1)
    assert (outer, inner) == (["first", "second"], ["second", "first"])
    assert [str(warning.message) for warning in caught] == ["first", "second", "another library's"]
    with warnings.catch_warnings(action="error"), pytest.raises(WringWarning), collect_warnings():
        warn("strict")


@pytest.mark.filterwarnings("ignore::wring_jax.WringWarning")
def test_two_threads_keep_their_own_notes():
    both = threading.Barrier(2, timeout=60)

    def work(name):
        with collect_warnings() as notes:
            both.wait()
            warn(name), warn("shared")
            both.wait()
        return notes

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, "ab")) == [["a", "shared"], ["b", "shared"]]


def test_a_command_prints_arguments_as_its_own_flags(wring, monkeypatch, tmp_path):
    def complain(*_):
        warn("Set `id_column`, not `top_k`.")
        raise InputError("Pass `skip_corrupt` or `source`.")

    monkeypatch.setattr("wring_jax.cli.embed.refuse_existing", complain)
    ran = wring("embed", "photos", "--out", tmp_path / "s.parquet")
    assert ran.err == "Warning: Set --id-column, not `top_k`.\nError: Pass --skip-corrupt or `source`.\n"


def test_a_digest_is_the_one_that_stored_files_hold():
    rows = np.arange(10_000, dtype="<f4").reshape(5_000, 2)
    expected = hashlib.sha256(b'{"a": 1, "b": null}float32(5000, 2)' + rows.tobytes()).hexdigest()
    for array in (rows, np.asfortranarray(rows), jnp.asarray(rows)):
        assert digest({"b": None, "a": 1}, array) == expected
