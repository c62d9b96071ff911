"""The same figures under any chunking, after an interruption, and on several devices or hosts."""

import os
import socket
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import wring_jax as wj
from tests.audit.planted import write
from wring_jax.audit import api, block, plan

OPTIONS = ["--debias", "tone", "--top-k", "100", "--bootstraps", "8", "--methods", "wring,wring:nearest,leace"]
TIGHT = plan.Memory(streamed=True, head=3, allowance=32_000)


@pytest.fixture(scope="module")
def plain(audit):
    return audit(methods=OPTIONS[-1]).results


def assert_same(found, expected):
    # The lists are the same. XLA's logarithm can differ in its last bit between batches of different shapes.
    logarithms = ["max_skew", "ndkl"]
    pd.testing.assert_frame_equal(found.drop(columns=logarithms), expected.drop(columns=logarithms), check_exact=True)
    pd.testing.assert_frame_equal(found[logarithms], expected[logarithms], atol=2e-6, rtol=0)


def test_streaming_in_small_chunks_changes_nothing(audit, data, plain, tmp_path, monkeypatch):
    pieces, figures = [], block.BlockRun.figures
    monkeypatch.setattr(block.BlockRun, "figures", lambda *given: pieces.append(1) or figures(*given))
    monkeypatch.setattr(api, "share_memory", lambda *_: TIGHT)
    assert_same(audit(gallery=write(data, tmp_path)[1], methods=OPTIONS[-1]).results, plain)
    assert len(pieces) >= 6


def test_a_mapped_gallery_is_streamed_only_when_the_budget_asks(tmp_path):
    np.lib.format.open_memmap(tmp_path / "big.npy", "w+", np.float32, (200_000, 768))
    rows = np.load(tmp_path / "big.npy", mmap_mode="r")
    assert plan.share_memory(rows, "1GB").streamed
    assert not plan.share_memory(rows, "4 GiB").streamed


@pytest.mark.parametrize("mishap", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_an_interrupted_audit_continues_and_is_never_stale(wring, data, plain, tmp_path, monkeypatch, mishap):
    command, out = [*write(data, tmp_path), *OPTIONS, "--out", tmp_path / "out"], tmp_path / "out"
    done, figures, stop_at = [], block.BlockRun.figures, 4

    def failing(*given):
        if len(done) == stop_at:
            raise mishap
        return done.append(1) or figures(*given)

    monkeypatch.setattr(block.BlockRun, "figures", failing)
    monkeypatch.setattr(api, "share_memory", lambda *_: TIGHT)
    assert wring(*command).status in (2, 130)
    assert [path.name for path in out.iterdir()] == [".checkpoints"]

    done, stop_at = [], 0
    assert wring(*command, "--seed", "1").status != 0  # it found nothing to reuse
    done, stop_at = [], None
    damaged = next(out.glob(".checkpoints/*/*.npz"))
    damaged.write_bytes(damaged.read_bytes()[:500])
    ran = wring(*command)
    assert ran.status == 0 and "was interrupted" in ran.err
    assert len(done) == 6 - 4 + 1
    assert_same(wj.load_result(out).results, plain)
    assert not (out / ".checkpoints").exists()


def start(command, **variables):
    arguments = [sys.executable, "-m", "wring_jax", *map(str, command)]
    return subprocess.Popen(arguments, env=os.environ | {"JAX_PLATFORMS": "cpu"} | variables)


def test_four_devices_give_the_same_figures(data, plain, tmp_path):
    assert start([*write(data, tmp_path), *OPTIONS, "--out", tmp_path], JAX_NUM_CPU_DEVICES="4").wait(300) == 0
    result = wj.load_result(tmp_path)
    assert result.run["devices"] == "4 x cpu"
    assert_same(result.results, plain)


def test_two_hosts_give_the_same_figures(data, plain, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [*write(data, tmp_path), *OPTIONS, "--out", tmp_path, "--distributed"]
    hosts = [start(command, WRING_COORDINATOR=address, WRING_PROCESSES="2", WRING_PROCESS_ID=rank) for rank in "01"]
    try:
        assert [host.wait(300) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()
    result = wj.load_result(tmp_path)
    assert result.run["devices"] == "2 x cpu"
    assert_same(result.results, plain)
