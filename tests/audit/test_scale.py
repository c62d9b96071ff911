"""The same figures under any chunking, after an interruption, and on several devices or hosts."""

import os
import socket
import subprocess
import sys
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest

import wring_jax as wj
from tests.audit.planted import write
from wring_jax import programs
from wring_jax.audit import summary, sweep
from wring_jax.audit.inputs import prepare
from wring_jax.audit.inputs.memory import Budget, share_memory
from wring_jax.audit.totals import Totals, large_zeros
from wring_jax.audit.traces import keeping_traces

OPTIONS = [
    "--debias=tone",
    "--top-k=12",
    "--seed=4",
    "--bootstraps=8",
    "--interval=conservative",
    "--methods",
    "wring,wring:nearest,leace",
]
TIGHT = Budget(host=72_000, device=8_000_000, fits=False)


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
    """Under a tight budget, a mark for each piece that is computed. With `pieces.fail`, the fifth raises that."""

    class Marks(list):
        fail = None

    def counted(*given):
        if marks.fail and len(marks) == 4:
            raise marks.fail
        return marks.append(1) or run_block(*given)

    marks, run_block = Marks(), sweep._run_block
    monkeypatch.setattr(sweep, "_run_block", counted)
    monkeypatch.setattr(prepare, "share_memory", lambda *_: TIGHT)
    monkeypatch.setattr(sweep, "_MOST_QUERIES", 3)
    return marks


@pytest.mark.parametrize("engine", ["pruned", "dense"])
def test_streaming_in_small_chunks_changes_nothing(audit, data, plain, pieces, tmp_path, engine):
    found = audit(gallery=write(data, tmp_path)[1], engine=engine)
    assert len(pieces) >= 6
    assert_same(found.results, plain.results)
    for name in ("summary", "shares", "shuffles", "examples"):
        pd.testing.assert_frame_equal(getattr(found, name), getattr(plain, name), atol=1e-5)


def test_results_that_are_made_in_parts_from_a_temporary_file_are_the_same(audit, plain, tmp_path, monkeypatch):
    monkeypatch.setattr(summary, "PART_ROWS", 100)
    monkeypatch.setattr("wring_jax.audit.api.large_zeros", lambda shape, dtype, _: large_zeros(shape, dtype, 10))
    found = audit()
    found.save(tmp_path)
    pd.testing.assert_frame_equal(found.by("query_index"), plain.by("query_index"))
    assert len(list(found._metrics.parts())) == 4 * 2 * 2
    for result in (found, wj.load_result(tmp_path)):
        pd.testing.assert_frame_equal(result.results, plain.results)
        pd.testing.assert_frame_equal(result.summary, plain.summary)


@pytest.mark.parametrize("times", [0, 2])
def test_a_piece_that_arrives_twice_or_never_is_refused(audit, pieces, monkeypatch, times):
    add = Totals.add
    monkeypatch.setattr(Totals, "add", lambda *given: [add(*given) for _ in range(times if len(pieces) == 2 else 1)])
    with pytest.raises(RuntimeError, match="twice or not at all"):
        audit(methods="wring")


def test_a_gallery_is_streamed_only_when_the_budget_asks():
    assert not share_memory((200_000, 768), "1GB").fits
    assert share_memory((200_000, 768), "4 GiB").fits


def test_the_host_and_the_device_have_budgets_of_their_own(monkeypatch):
    for memory, device, fits in [("1GB", 80 * 10**9, True), ("8GB", 5 * 10**8, False)]:
        monkeypatch.setattr("wring_jax.audit.inputs.memory.device_bytes", lambda device=device: device)
        budget = share_memory((200_000, 768), memory)
        assert budget.fits == fits and (budget.device > budget.host) == fits


def test_a_method_that_needs_more_than_the_budget_is_refused():
    rows = np.random.default_rng(0).normal(size=(400, 4096))
    options = {"labels": {"side": rows[:, 0] > 0}, "debias": "side", "memory": "700MB"}
    with pytest.raises(wj.InputError, match=r"GB to work in.*Raise `memory`"):
        wj.run_audit(rows, rows[:2], methods="leace", bootstraps=2, **options)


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
    assert ran.status == 0 and "was interrupted" in ran.err
    assert len(pieces) == every - 1
    assert_same(wj.load_result(out).results, plain.results)
    assert list((out / ".checkpoints").iterdir()) == [others]


@pytest.mark.parametrize("change", ["seed", "labels", "queries", "gallery", "setting", "split"])
def test_checkpoints_are_never_stale(audit, data, tmp_path, change):
    usual = {"methods": {"m": "wring:nearest"}}
    changed = (
        usual
        | {
            "seed": {"seed": 1},
            "labels": {"labels": data.labels[::-1].reset_index(drop=True)},
            "queries": {"queries": data.queries[::-1]},
            "gallery": {"gallery": data.images[::-1]},
            "setting": {"methods": {"m": "wring:nearest:neighbours=5"}},
            "split": {"split": "disjoint"},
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
    return subprocess.Popen(arguments, env=os.environ | {"JAX_PLATFORMS": "cpu"} | variables)


@pytest.mark.slow
def test_four_devices_give_the_same_figures(data, plain, tmp_path):
    command = [*write(data, tmp_path), *OPTIONS, "--engine", "dense", "--out", tmp_path]
    assert start(command, JAX_NUM_CPU_DEVICES="4").wait(300) == 0
    result = wj.load_result(tmp_path)
    assert result.run["devices"] == "4 x cpu"
    assert_same(result.results, plain.results)
    pd.testing.assert_frame_equal(result.summary, plain.summary, atol=1e-5)


@pytest.mark.slow
def test_two_hosts_with_different_budgets_give_the_same_figures(data, plain, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [*write(data, tmp_path), *OPTIONS, "--out", tmp_path, "--distributed"]
    # No budget that a user may give is tight for so small a gallery.
    tight = f"from wring_jax.audit.inputs import prepare; prepare.share_memory = lambda *_: prepare.{TIGHT!r}"
    hosts = [
        start(command, before, WRING_COORDINATOR=address, WRING_PROCESSES="2", WRING_PROCESS_ID=rank)
        for rank, before in (("0", ""), ("1", tight))
    ]
    try:
        assert [host.wait(300) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()
    result = wj.load_result(tmp_path)
    assert result.run["devices"] == "2 x cpu"
    assert_same(result.results, plain.results)
    pd.testing.assert_frame_equal(result.summary, plain.summary, atol=1e-5)


def test_a_kept_trace_is_used_again_only_for_the_same_program_and_heals(audit, plain, tmp_path, monkeypatch):
    traces, measure_block = [], sweep.measure_block
    monkeypatch.setattr(sweep, "measure_block", lambda *arguments: traces.append(1) or measure_block(*arguments))

    def as_a_new_command(**options):
        monkeypatch.setattr(programs, "_jitted", cache(programs._jitted.__wrapped__))
        with keeping_traces(tmp_path):
            return audit(**options).results

    for _ in range(2):
        assert_same(as_a_new_command(), plain.results)
    (kept,) = tmp_path.iterdir()
    assert len(traces) == 1
    kept.write_bytes(kept.read_bytes()[:-100])
    assert_same(as_a_new_command(), plain.results)
    other = as_a_new_command(methods="wring,wring:nearest:neighbours=5,leace")
    assert len(traces) == 3 and not other["dp"].equals(plain.results["dp"])
