"""The same figures under any chunking, after an interruption, and on several devices or hosts."""

import os
import socket
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest

import wring_jax as wj
from tests.audit.planted import write
from wring_jax.audit import load, plan, run, summary
from wring_jax.audit.inputs import rows

OPTIONS = ["--debias=tone", "--top-k=12", "--seed=4", "--bootstraps=8", "--methods", "wring,wring:nearest,leace"]


@pytest.fixture(scope="module")
def audit(audit):
    """Short lists, and a seed under which no two of their scores nearly tie."""
    return partial(audit, methods=OPTIONS[-1], top_k=12, seed=4)


@pytest.fixture(scope="module")
def plain(audit):
    return audit()


def assert_same(found, expected):
    # The lists are the same. XLA's logarithm can differ in its last bit between batches of different shapes.
    logarithms = ["max_skew", "ndkl", "kl"]
    pd.testing.assert_frame_equal(found.drop(columns=logarithms), expected.drop(columns=logarithms), check_exact=True)
    pd.testing.assert_frame_equal(found[logarithms], expected[logarithms], atol=2e-6, rtol=0)


def test_these_data_have_no_near_ties(audit, data, plain):
    """Scores move by some fifty times float32's rounding, each way, and no figure does."""
    for noise in 2e-5 * np.random.default_rng(0).normal(size=(3, *data.queries.shape)):
        for sign in (1, -1):
            assert_same(audit(queries=data.queries + sign * noise).results, plain.results)


@pytest.fixture
def pieces(monkeypatch):
    """In short blocks, a mark for each that is computed. With `pieces.fail`, the fifth raises that."""

    class Marks(list):
        fail = None

    def counted(*given):
        if marks.fail and len(marks) == 4:
            raise marks.fail
        return marks.append(1) or run_block(*given)

    marks, run_block = Marks(), run._run_block
    monkeypatch.setattr(run, "_run_block", counted)
    monkeypatch.setattr(plan, "_SMALL_BLOCK", 3)
    return marks


def test_short_blocks_few_queries_at_a_time_and_a_temporary_map_change_nothing(audit, data, plain, pieces, monkeypatch):
    monkeypatch.setattr(load, "_MOST_QUERIES", 3)
    monkeypatch.setattr(rows, "_LARGEST_COPY", 0)
    found = audit(gallery=data.images.astype(float))
    assert len(pieces) == 2 * (3 + 11) and isinstance(found._data.rows.rows, np.memmap)
    assert_same(found.results, plain.results)
    for name in ("summary", "shares", "shuffles", "examples"):
        pd.testing.assert_frame_equal(getattr(found, name), getattr(plain, name), atol=1e-5)


def test_results_that_are_made_in_parts_are_the_same(audit, plain, tmp_path, monkeypatch):
    monkeypatch.setattr(summary, "PART_ROWS", 100)
    found = audit()
    found.save(tmp_path)
    pd.testing.assert_frame_equal(found.by("query_index"), plain.by("query_index"))
    assert len(list(found._metrics.parts())) == 4 * 2 * 2
    for result in (found, wj.load_result(tmp_path)):
        pd.testing.assert_frame_equal(result.results, plain.results)
        pd.testing.assert_frame_equal(result.summary, plain.summary)


@pytest.mark.slow
@pytest.mark.parametrize("mishap", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_an_interrupted_audit_continues_past_damage(wring, data, plain, pieces, tmp_path, mishap):
    command, out = [*write(data, tmp_path), *OPTIONS, "--out", tmp_path / "out"], tmp_path / "out"
    assert wring(*command, "--overwrite").status == 0
    every, out = len(pieces), out / "again"
    pieces.clear()
    pieces.fail = mishap
    assert wring(*command, "--out", out).status in (2, 130)
    assert [path.name for path in out.iterdir()] == [".checkpoints"]

    cut_short, zeroed, removed, _ = sorted(out.glob(".checkpoints/*/*.npz"))
    cut_short.write_bytes(cut_short.read_bytes()[:500])
    zeroed.write_bytes(zeroed.read_bytes()[:300] + bytes(512) + zeroed.read_bytes()[812:])
    removed.unlink()
    (others := out / ".checkpoints" / "another audit's").mkdir()
    pieces.clear()
    pieces.fail = None
    ran = wring(*command, "--out", out)
    assert ran.status == 0 and "did not finish" in ran.err
    assert len(pieces) == every - 1
    assert_same(wj.load_result(out).results, plain.results)
    assert list((out / ".checkpoints").iterdir()) == [others]


@pytest.mark.parametrize("change", ["seed", "labels", "queries", "one row", "setting", "split"])
def test_checkpoints_are_never_stale(audit, data, tmp_path, change):
    usual = {"methods": {"m": "wring:nearest"}}
    changed = (
        usual
        | {
            "seed": {"seed": 1},
            "labels": {"labels": data.labels[::-1].reset_index(drop=True)},
            "queries": {"queries": data.queries[::-1]},
            "one row": {"gallery": np.where(np.arange(1500)[:, None] == 701, data.queries[0], data.images)},
            "setting": {"methods": {"m": "wring:nearest:neighbours=5"}},
            "split": {"split": "paper"},
        }[change]
    )
    before = audit(**usual, checkpoints=tmp_path).results
    after = audit(**changed, checkpoints=tmp_path).results
    assert not after["dp"].equals(before["dp"])
    pd.testing.assert_frame_equal(after, audit(**changed).results)


def test_a_damaged_result_is_refused(plain, tmp_path):
    plain.save(tmp_path)
    with (tmp_path / "results.parquet").open("r+b") as file:
        file.seek(2000)
        file.write(bytes(512))
    with pytest.raises(wj.InputError, match="damaged"):
        wj.load_result(tmp_path)


def start(command, before="", **variables):
    arguments = [sys.executable, "-c", f"{before}\nfrom wring_jax.cli.main import run; run()", *map(str, command)]
    return subprocess.Popen(
        arguments, env=os.environ | {"JAX_PLATFORMS": "cpu"} | variables, stderr=subprocess.PIPE, text=True
    )


@pytest.mark.slow
def test_four_devices_give_the_same_figures(data, plain, tmp_path):
    command = [*write(data, tmp_path), *OPTIONS, "--out", tmp_path]
    said = (process := start(command, JAX_NUM_CPU_DEVICES="4")).communicate(timeout=300)[1]
    assert process.returncode == 0, said
    result = wj.load_result(tmp_path)
    assert result.run["devices"] == "4 x cpu"
    assert_same(result.results, plain.results)
    pd.testing.assert_frame_equal(result.summary, plain.summary, atol=1e-5)


def start_hosts(data, folder, *before):
    with socket.create_server(("127.0.0.1", 0)) as free:
        cluster = {"WRING_COORDINATOR": f"127.0.0.1:{free.getsockname()[1]}", "WRING_PROCESSES": "2"}
    command = [*write(data, folder), *OPTIONS, "--out", folder, "--distributed"]
    hosts = [start(command, code, WRING_PROCESS_ID=str(rank), **cluster) for rank, code in enumerate(before)]
    try:
        return [(host.communicate(timeout=300)[1], host.returncode) for host in hosts]
    finally:
        for host in hosts:
            host.kill()


@pytest.mark.slow
def test_two_hosts_give_the_same_figures(data, plain, tmp_path):
    assert [status for _, status in start_hosts(data, tmp_path, "", "")] == [0, 0]
    result = wj.load_result(tmp_path)
    assert result.run["devices"] == "2 x cpu"
    assert_same(result.results, plain.results)
    pd.testing.assert_frame_equal(result.summary, plain.summary, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("survivor", [0, 1])
def test_a_host_that_outlives_another_says_so(data, tmp_path, survivor):
    dies = "import os; from wring_jax.audit import run; run._run_block = lambda *_: os._exit(9)"
    said, status = start_hosts(data, tmp_path, *(["", dies] if survivor == 0 else [dies, ""]))[survivor]
    if survivor == 0:
        assert status == 4 and "Another host has stopped" in said and "Traceback" not in said, said
    else:  # the coordinator is gone, and JAX may end the process before it can
        assert status != 0 and ("Another host has stopped" in said or "another task died" in said), said
    assert not (tmp_path / "run.json").exists()
