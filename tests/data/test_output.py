"""Scratch folders, hashes, and how warnings and errors reach the user."""

import hashlib
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

from wring_jax.errors import InputError, WringWarning, collect_warnings, hide_warnings, warn
from wring_jax.files import atomic_folder, atomic_write, digest, refuse_existing
from wring_jax.progress import progress_bar


def test_writing_removes_its_own_scratch_and_no_other_folder(tmp_path):
    theirs = [tmp_path / name / "mine.txt" for name in (".partial-downloads", f".partial-{'0' * 32}")]
    for path in theirs:
        path.parent.mkdir()
        path.write_text("the only copy")
    with atomic_write(tmp_path / "whole") as scratch:
        scratch.write_text("whole")
    with pytest.raises(KeyboardInterrupt), atomic_write(tmp_path / "half") as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert set(tmp_path.rglob("*")) == {tmp_path / "whole", *theirs, *(path.parent for path in theirs)}


@pytest.mark.parametrize("overwrite", [False, True])
def test_of_two_runs_with_one_output_the_later_is_refused(tmp_path, overwrite):
    paths = [tmp_path / name for name in ("a.csv", "b.csv", "run.json")]
    refuse_existing(paths, overwrite)
    with (
        nullcontext() if overwrite else pytest.raises(InputError, match="exists already"),
        atomic_folder(tmp_path, last="run.json") as scratch,
    ):
        for path in paths:
            (scratch / path.name).write_text("ours")
        for path in paths[1:]:
            path.write_text("theirs")
    assert [path.read_text() for path in tmp_path.iterdir()] == (["ours"] * 3 if overwrite else ["theirs"] * 2)


def test_a_file_that_arrives_at_the_last_moment_is_kept(tmp_path, monkeypatch):
    link = Path.hardlink_to
    monkeypatch.setattr(Path, "hardlink_to", lambda path, to: path.write_text("theirs") and link(path, to))
    refuse_existing([path := tmp_path / "a.csv"], overwrite=False)
    with pytest.raises(InputError, match="exists already"), atomic_write(path) as scratch:
        scratch.write_text("ours")
    assert path.read_text() == "theirs"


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


@pytest.mark.parametrize(("terminal", "show"), [(True, True), (True, False), (False, True)])
def test_short_work_has_a_bar_only_on_a_terminal(capsys, monkeypatch, terminal, show):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    with progress_bar("Counting", 3, show) as advance:
        advance(3)
    assert ("Counting" in capsys.readouterr().err) == (terminal and show)
