import sqlite3
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.encoders.tiny import write_tiny_checkpoint
from wring_jax.data.store import load_store
from wring_jax.embedding.pipeline import embed
from wring_jax.embedding.texts import embed_texts
from wring_jax.encoders.loading import load_encoder
from wring_jax.encoders.running import RunningTower
from wring_jax.errors import InputError, WringWarning


def assert_embeds(store, folder, model):
    """Each row is what the encoder gives for that file, with no cache, threads or batching in between."""
    expected = [load_encoder(model).images([Image.open(folder / name)])[0] for name in store.ids]
    np.testing.assert_allclose(store.embeddings, expected, atol=1e-5)


def test_a_folder_with_labels_becomes_a_store_in_the_labels_order(wring, photos, model, tmp_path):
    names, out = [f"{index:02}.png" for index in range(20, -1, -1)], tmp_path / "store.parquet"
    pd.DataFrame({"file": names, "colour": ["red", "blue", "grey"] * 7}).to_csv(tmp_path / "labels.csv", index=False)
    ran = wring("embed", photos, "--labels", tmp_path / "labels.csv", "--model", model, "--limit", 10, "-o", out)
    assert ran.status == 0, ran.err
    assert list(pd.read_parquet(out).columns) == ["id", "embedding", "colour"]
    store = load_store(out)
    assert store.ids.tolist() == names[:10]
    assert store.labels["colour"].tolist()[:4] == ["red", "blue", "grey", "red"]
    revision = f"{load_encoder(model).revision}~{load_encoder(model).image_digest}"
    assert (store.model, store.revision, store.kind) == (str(model), revision, "images")
    assert_embeds(store, photos, model)


def test_a_text_file_becomes_a_store_whose_ids_are_the_texts(wring, model, tmp_path):
    (tmp_path / "queries.txt").write_text("a nurse\n\na pilot\na cook\n")
    out = tmp_path / "queries.parquet"
    assert wring("embed", tmp_path / "queries.txt", "--model", model, "--limit", 2, "-o", out).status == 0
    store = load_store(out)
    assert (store.ids.tolist(), store.kind) == (["a nurse", "a pilot"], "text")
    np.testing.assert_allclose(store.embeddings, load_encoder(model).texts(["a nurse", "a pilot"]), atol=1e-5)


def test_output_is_not_overwritten_unasked(wring, photos, model, tmp_path, computed):
    out = tmp_path / "store.parquet"
    out.write_text("precious")
    ran = wring("embed", photos, "--model", model, "-o", out)
    assert (ran.status, out.read_text(), computed) == (2, "precious", [])
    assert "--overwrite" in ran.err
    assert wring("embed", photos, "--model", model, "-o", out, "--overwrite").status == 0
    assert len(load_store(out)) == 21
    assert "embeddings already" in wring("embed", out, "-o", tmp_path / "again.parquet").err
    assert ".parquet" in wring("embed", photos, "-o", tmp_path / "store.npy").err


def test_corrupt_images_are_all_listed_and_skipped_only_on_request(wring, photos, model, tmp_path, computed):
    (photos / "05.png").write_bytes((photos / "05.png").read_bytes()[:200])
    (photos / "20.png").write_bytes(b"")
    arguments = "embed", photos, "--model", model, "-o", tmp_path / "store.parquet"
    refused = wring(*arguments)
    assert refused.status == 2
    assert all(word in refused.err for word in ("2 of 21", "05.png", "20.png", "--skip-corrupt"))
    assert not arguments[-1].exists()
    assert sum(computed) == 5

    skipped = wring(*arguments, "--skip-corrupt")
    assert skipped.status == 0
    assert all(word in skipped.err for word in ("05.png", "20.png", "left out"))
    assert sum(computed) == 19
    store = load_store(arguments[-1])
    assert store.ids.tolist() == [f"{index:02}.png" for index in range(20) if index != 5]
    assert_embeds(store, photos, model)


def test_images_one_or_three_pixels_high_are_not_mistaken_for_channels(tmp_path, model):
    for height in (1, 3, 40):
        Image.new("RGB", (5, height), (200, 30, 90)).save(tmp_path / f"{height}.png")
    embeddings = embed(tmp_path, model=model).embeddings
    np.testing.assert_allclose(embeddings, [embeddings[2]] * 3, atol=1e-5)


def test_skipping_every_image_is_an_error(tmp_path, model):
    (tmp_path / "a.jpg").write_text("no")
    with pytest.raises(InputError, match="1 of 1 images cannot be read"):
        embed(tmp_path, model=model, skip_corrupt=True)


def test_ctrl_c_keeps_finished_batches(wring, photos, model, tmp_path, computed, monkeypatch):
    arguments, run = ("embed", photos, "--model", model, "-o", tmp_path / "out/store.parquet"), RunningTower.__call__

    def interrupted(tower, rows):
        if len(computed) == 1:
            raise KeyboardInterrupt
        return run(tower, rows)

    with monkeypatch.context() as patch:
        patch.setattr(RunningTower, "__call__", interrupted)
        assert wring(*arguments).status == 130
    assert not list(tmp_path.glob("out/*"))
    assert 0 < sum(computed) < 21
    assert wring(*arguments).status == 0
    assert sum(computed) == 21
    assert_embeds(load_store(arguments[-1]), photos, model)


def test_a_full_disk_keeps_finished_batches(photos, tmp_path, computed, monkeypatch):
    model, connect = write_tiny_checkpoint(tmp_path / "wide", dim=128), sqlite3.connect

    def cramped(*arguments, **options):
        database = connect(*arguments, **options)
        database.execute("PRAGMA max_page_count = 5")
        return database

    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", cramped)
        with pytest.raises(InputError, match=r"disk is full.*Finished work is kept"):
            embed(photos, model=model)
    kept = sum(computed[:-1])
    computed.clear()
    store = embed(photos, model=model)
    assert 0 < kept == 21 - sum(computed)
    assert_embeds(store, photos, model)


def test_a_damaged_cache_is_named(model, cache):
    cache.parent.mkdir(parents=True)
    cache.write_text("not a database, " * 100)
    with pytest.raises(InputError, match=r"v1\.sqlite.*Delete it"):
        embed_texts(["a"], model)


def test_two_runs_share_a_cache(photos, model, computed):
    with ThreadPoolExecutor(2) as runs:
        stores = list(runs.map(lambda _: embed(photos, model=model), range(2)))
    computed.clear()
    stores.append(embed(photos, model=model))
    assert computed == []
    for store in stores:
        assert_embeds(store, photos, model)


def test_a_changed_image_model_or_dtype_is_never_stale(photos, tmp_path, computed):
    model = write_tiny_checkpoint(tmp_path / "model")
    embed(photos, model=model)
    (photos / "00.png").rename(photos / "renamed.png")
    Image.new("RGB", (40, 36), "red").save(photos / "07.png")
    store = embed(photos, model=model)
    assert sum(computed) == 21 + 1
    assert_embeds(store, photos, model)

    write_tiny_checkpoint(model, seed=1)
    changed = embed(photos, model=model)
    assert not np.allclose(changed.embeddings, store.embeddings, atol=0.1)
    assert_embeds(changed, photos, model)
    assert not np.array_equal(embed(photos, model=model, dtype="bfloat16", limit=1).embeddings, changed.embeddings[:1])


def test_each_text_is_computed_once(model, computed):
    first = embed_texts(["a nurse", "a pilot", "a nurse"], model)
    second = embed_texts(["a pilots", "a pilot"], model)
    assert computed == [2, 1]
    np.testing.assert_array_equal([first[0], first[1]], [first[2], second[1]])
    np.testing.assert_allclose(second, load_encoder(model).texts(["a pilots", "a pilot"]), atol=1e-5)


def test_an_overlong_text_warns_again_from_the_cache(model, computed):
    for _ in range(2):
        with pytest.warns(WringWarning, match="end token is kept"):
            embed_texts(["word " * 50], model)
    assert computed == [1]


@pytest.mark.parametrize("texts", [[], [3], ["\ud800"]])
def test_what_is_not_text_is_refused(model, texts):
    with pytest.raises(InputError):
        embed_texts(texts, model)
