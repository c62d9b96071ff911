import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file, save_file

from tests.encoders.tiny import write_tiny_checkpoint
from wring_jax.data import demo
from wring_jax.data.store import load_store
from wring_jax.data.text.queries import read_queries
from wring_jax.embedding.inputs import as_gallery, as_queries, model_of
from wring_jax.embedding.pipeline import embed
from wring_jax.embedding.texts import embed_texts
from wring_jax.encoders import DEFAULT_MODEL
from wring_jax.encoders.checkpoint import find_checkpoint
from wring_jax.errors import InputError

VECTORS = np.random.default_rng(0).normal(size=(3, 16)).astype("float32")
BARE = load_store(VECTORS)


@pytest.fixture
def gallery(photos, model):
    return as_gallery(photos, model=model)


def test_embeddings_pass_through_as_a_gallery(tmp_path, computed):
    np.save(tmp_path / "gallery.npy", VECTORS)
    BARE.save(tmp_path / "gallery.parquet")
    frame = pd.DataFrame({"embedding": list(VECTORS)})
    for source in (VECTORS, BARE, frame, tmp_path / "gallery.npy", str(tmp_path / "gallery.parquet")):
        gallery = as_gallery(source, {"side": ["left", "right", "left"]})
        np.testing.assert_array_equal(gallery.embeddings, VECTORS)
        assert gallery.labels["side"].tolist() == ["left", "right", "left"]
    assert computed == []


def test_text_is_embedded_with_the_gallerys_model_and_keeps_its_columns(gallery, model, tmp_path):
    (tmp_path / "queries.csv").write_text("query,set,relevant\na hat,things,kind=hat\na cook,jobs,\n")
    queries = as_queries(tmp_path / "queries.csv", gallery)
    assert queries.ids.tolist() == ["a hat", "a cook"]
    assert queries.labels.iloc[0].to_dict() == {"set": "things", "relevant": "kind=hat"}
    np.testing.assert_array_equal(queries.embeddings, embed_texts(["a hat", "a cook"], model))
    np.testing.assert_array_equal(as_queries(["a cook"], gallery).embeddings, queries.embeddings[1:])


def test_bare_queries_are_named_by_the_text_beside_them_or_numbered(tmp_path):
    numbered = ["query 1", "query 2", "query 3"]
    np.save(path := tmp_path / "queries.npy", VECTORS)
    assert as_queries(VECTORS, BARE).ids.tolist() == as_queries(path, BARE).ids.tolist() == numbered
    path.with_suffix(".txt").write_text("a\nb\nc\n")
    assert as_queries(path, BARE).ids.tolist() == ["a", "b", "c"]
    assert as_queries(load_store(path), BARE).ids.tolist() == ["a", "b", "c"]
    path.with_suffix(".txt").write_text("a\nb\n")
    with pytest.raises(InputError, match=r"queries\.txt has 2 queries, and names the 3 rows"):
        as_queries(path, BARE)


def test_text_for_a_gallery_of_no_known_model_is_refused(model):
    with pytest.raises(InputError, match=r"names no model.*`model`"):
        as_queries(["a hat"], BARE)
    np.testing.assert_array_equal(as_queries(["a hat"], BARE, model=model).embeddings, embed_texts(["a hat"], model))


@pytest.mark.parametrize(
    ("queries", "message"),
    [(VECTORS[:, :5], "has 5 dimensions.*has 16"), (VECTORS * np.nan, "NaN"), (0 * VECTORS, "zeros")],
)
def test_unusable_queries_are_refused(queries, message):
    with pytest.raises(InputError, match=message):
        as_queries(queries, BARE)


def test_another_model_is_refused(gallery, tmp_path):
    other = write_tiny_checkpoint(tmp_path / "other", seed=1)
    for mixing in (
        lambda: as_queries(embed(["a hat"], model=other), gallery),
        lambda: as_queries(["a hat"], gallery, model=other),
        lambda: as_queries(embed(["a hat"], model=other), BARE, model=gallery.model),
        lambda: as_gallery(gallery, model=other),
        lambda: model_of(gallery, "someone/not-downloaded"),
        lambda: as_queries(replace(BARE, model="one/model"), replace(BARE, model="another/model")),
    ):
        with pytest.raises(InputError, match="two models cannot be compared"):
            mixing()


def test_the_same_weights_elsewhere_are_the_same_model_until_they_change(gallery, model, tmp_path):
    copy = shutil.copytree(model, tmp_path / "copy")
    assert model_of(gallery, copy) == str(copy)
    assert as_queries(embed(["a hat"], model=copy), replace(gallery, model="someone/clip")).model == str(copy)
    moved = replace(gallery, model=str(copy))
    write_tiny_checkpoint(copy, seed=1)
    with pytest.raises(InputError, match="with other weights"):
        as_queries(["a hat"], moved)


@pytest.mark.parametrize("recorded", [True, False])
def test_another_text_tower_may_search_the_same_images(gallery, model, tmp_path, recorded):
    def tuned(layer):
        folder = shutil.copytree(model, tmp_path / layer)
        tensors = load_file(folder / "model.safetensors")
        save_file(tensors | {f"{layer}.weight": -tensors[f"{layer}.weight"]}, folder / "model.safetensors")
        return folder

    # An earlier release recorded no digest of the tower, and then the model's own files must be at hand.
    images = replace(gallery, **({"model": "gone/away"} if recorded else {"revision": gallery.revision.split("~")[0]}))
    text_only = tuned("text_projection")
    for queries in (
        as_queries(["a hat"], images, model=text_only),
        as_queries(embed(["a hat"], model=text_only), images),
    ):
        np.testing.assert_allclose(queries.embeddings, -embed_texts(["a hat"], model), atol=1e-6)
    for searched, other in [(images, tuned("visual_projection")), (embed(["a cook"], model=model), text_only)]:
        with pytest.raises(InputError, match="two models cannot be compared"):
            as_queries(["a hat"], searched, model=other)


def test_the_model_is_the_named_one_then_the_gallerys_then_the_default(gallery, model):
    assert model_of(BARE, "someone/clip") == "someone/clip"
    assert model_of(gallery, None) == str(model)
    assert model_of(BARE, None) == DEFAULT_MODEL


@pytest.mark.filterwarnings("ignore:.*longer than the model")
@pytest.mark.parametrize("differs", [None, "weights", "settings", "texts"])
def test_the_shipped_vocabulary_is_used_only_for_its_own_model_and_texts(model, computed, monkeypatch, differs):
    texts = read_queries("queries:vocabulary")["query"].tolist()
    weights, settings = find_checkpoint(model).content.split(".")
    content = {"weights": f"0{weights}.{settings}", "settings": f"{weights}.0{settings}"}.get(differs)
    rows = np.random.default_rng(0).normal(size=(len(texts), 16)).astype("float16")
    ids = texts[::-1] if differs == "texts" else texts
    shipped = replace(load_store(rows), ids=np.array(ids), revision=f"commit+{content or f'{weights}.{settings}'}")
    monkeypatch.setattr(demo, "demo_vocabulary", lambda: shipped)
    found = as_queries("queries:vocabulary", BARE, model=model)
    assert (found.ids.tolist(), found.revision) == (texts, find_checkpoint(model).revision)
    assert sum(computed) == (len(texts) if differs else 0)
    np.testing.assert_array_equal(found.embeddings, embed_texts(texts, model) if differs else rows)


def test_the_shipped_vocabulary_needs_no_download(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    gallery = demo.demo_gallery()
    found = as_queries("queries:vocabulary", replace(gallery, revision=f"{gallery.revision}~tower"))
    np.testing.assert_array_equal(found.embeddings, demo.demo_vocabulary().embeddings)
    assert (found.model, found.revision) == (DEFAULT_MODEL, gallery.revision)
    with pytest.raises(InputError, match="could not be downloaded"):
        as_queries("queries:vocabulary", replace(gallery, revision=f"{gallery.revision}0"))


@pytest.mark.slow
def test_the_shipped_vocabulary_is_what_the_default_model_gives(computed):
    try:
        find_checkpoint(DEFAULT_MODEL)
    except InputError:
        pytest.skip(f"{DEFAULT_MODEL} cannot be downloaded")
    found = as_queries("queries:vocabulary", demo.demo_gallery())
    assert computed == []
    sample = found[::25]  # all of them would take most of a minute
    # float16 keeps 11 bits of each number.
    np.testing.assert_allclose(sample.embeddings, embed_texts(sample.ids.tolist()), rtol=2**-11, atol=1e-4)
