"""What only another process can show: devices, hosts, a kill, and what gets imported. None of them has PyTorch."""

import os
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest

from tests.embedding.test_embed import assert_embeds
from wring_jax.data.store import load_store
from wring_jax.embedding.pipeline import embed
from wring_jax.embedding.texts import embed_texts

pytestmark = pytest.mark.slow

SPY = """
from wring_jax.encoders import running
forward, calls = running._forward, []
def spy(graph, state, batch):
    if len(calls) == int(os.environ.get("DIE_AFTER", -1)):
        os.kill(os.getpid(), 9)
    calls.append(result := forward(graph, state, batch))
    print("batch of", [len(shard.data) for shard in result.addressable_shards], flush=True)
    return result
running._forward = spy
from wring_jax.cli.main import main
main()
"""


def start(code, *arguments, **variables):
    command = [sys.executable, "-c", f"import os, sys; sys.modules['torch'] = None\n{code}", *map(str, arguments)]
    environment = os.environ | {"JAX_PLATFORMS": "cpu"} | {name: str(value) for name, value in variables.items()}
    return subprocess.Popen(command, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)


def finish(*processes):
    try:
        return [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()


def test_four_devices_share_each_batch_and_a_kill_keeps_what_they_finished(photos, model, tmp_path, computed):
    out = tmp_path / "store.parquet"
    process = start(SPY, "embed", photos, "--model", model, "-o", out, JAX_NUM_CPU_DEVICES=4, DIE_AFTER=1)
    (output,) = finish(process)
    assert process.returncode == -signal.SIGKILL, output
    assert "batch of [4, 4, 4, 4]" in output
    assert not out.exists()
    store = embed(photos, model=model)
    assert sum(computed) == 21 - 16
    assert_embeds(store, photos, model)


def test_two_hosts_share_the_images_and_one_writes_them_all(photos, model, tmp_path):
    (photos / "03.png").write_text("the second host's")
    with socket.create_server(("127.0.0.1", 0)) as free:
        cluster = {"WRING_COORDINATOR": f"127.0.0.1:{free.getsockname()[1]}", "WRING_PROCESSES": 2}
    arguments = "embed", photos, "--model", model, "--skip-corrupt", "--distributed", "-o"
    hosts = [
        start(SPY, *arguments, tmp_path / f"{rank}.parquet", WRING_PROCESS_ID=rank, JAX_NUM_CPU_DEVICES=2, **cluster)
        for rank in range(2)
    ]
    outputs = finish(*hosts)
    assert [host.returncode for host in hosts] == [0, 0], outputs
    # Of 11 and 9 images. One host alone would need three batches.
    assert [output.count("batch of") for output in outputs] == [2, 2]
    assert "03.png" in outputs[0]
    assert not (tmp_path / "1.parquet").exists()
    store = load_store(tmp_path / "0.parquet")
    assert store.ids.tolist() == [f"{index:02}.png" for index in range(21) if index != 3]
    assert_embeds(store, photos, model)


def test_a_full_cache_loads_no_model(photos, model, tmp_path):
    expected = np.concatenate([embed(photos, model=model).embeddings, embed_texts(["a hat"], model)])
    code = """
import numpy as np
from wring_jax.embedding.inputs import as_gallery, as_queries
gallery = as_gallery(sys.argv[1], model=sys.argv[2])
np.save(sys.argv[3], np.concatenate([gallery.embeddings, as_queries(["a hat"], gallery).embeddings]))
print({"flax", "transformers"} & set(sys.modules))
"""
    assert finish(start(code, photos, model, tmp_path / "again.npy")) == ["set()\n"]
    np.testing.assert_array_equal(np.load(tmp_path / "again.npy"), expected)
