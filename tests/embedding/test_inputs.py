import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tests.encoders.tiny import write_tiny_checkpoint
from wring_jax.data.store import load_store
from wring_jax.embedding.inputs import as_gallery, as_queries, model_of
from wring_jax.embedding.pipeline import embed
from wring_jax.embedding.texts import embed_texts
from wring_jax.encoders import DEFAULT_MODEL
from wring_jax.errors import InputError, WringWarning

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
    with pytest.warns(WringWarning, match="numbered"):
        assert as_queries(path, BARE).ids.tolist() == numbered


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


def test_the_model_is_the_named_one_then_the_gallerys_then_the_default(gallery, model):
    assert model_of(BARE, "someone/clip") == "someone/clip"
    assert model_of(gallery, None) == str(model)
    assert model_of(BARE, None) == DEFAULT_MODEL
