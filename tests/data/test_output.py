"""Scratch folders, and warnings that come once."""

import subprocess
import sys
import warnings

import pytest

from wring_jax.errors import WringWarning, collect_warnings, warn
from wring_jax.files import atomic_write

WRITER = """
import sys, pathlib
from wring_jax.files import atomic_write
with atomic_write(pathlib.Path(sys.argv[1])) as scratch:
    scratch.write_text("half")
    print(scratch, flush=True)
    input()
"""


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
        with warnings.catch_warnings(action="ignore"):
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
