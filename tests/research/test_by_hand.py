"""Searching, showing and editing stores, and embedding the text that methods read."""

from dataclasses import dataclass

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from PIL import Image

import wring_jax as wj
from wring_jax.audit.inputs.labelled import texts_of
from wring_jax.data import search
from wring_jax.embedding.inputs import open_queries


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def letters(texts):
    """A model that sees where each letter stands."""
    return np.array([[sum(np.cos(n * (i + ord(c))) for i, c in enumerate(t)) for n in range(1, 7)] for t in texts])


@pytest.fixture(scope="module")
def store():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(60, 6)) * rng.uniform(0.1, 9, (60, 1))
    rows[50] = rows[3]
    return wj.load_store(rows, {"gender": ["Female", "Male"] * 30, "score": np.arange(60) % 3})


def test_search_is_a_stable_sort_of_cosines(store, monkeypatch):
    monkeypatch.setattr(search, "_BLOCK_ROWS", 7)
    queries = store.embeddings[[3, 8]]
    cosines = unit(queries) @ unit(store.embeddings).T
    rows = np.argsort(-cosines.round(9), kind="stable")[:, :10]
    table = store.search(queries)
    assert list(table) == ["query", "rank", "row", "id", "score", "gender", "score (label)"]
    assert table["row"].tolist() == rows.ravel().tolist() and rows[0, :2].tolist() == [3, 50]
    assert table["rank"].tolist() == [*range(1, 11)] * 2
    assert table["gender"].tolist() == np.array(["Female", "Male"])[rows.ravel() % 2].tolist()
    assert_allclose(table["score"], np.take_along_axis(cosines, rows, 1).ravel(), atol=1e-6)
    best = np.argmax(unit(store.embeddings) @ letters(["doctor"])[0])
    assert store.search("doctor", 1, model=letters)[["query", "row"]].to_numpy().tolist() == [["doctor", best]]


def test_the_strips_show_each_querys_pictures_and_shares(store, tmp_path):
    for row in range(60):
        Image.new("L", (8, 8), 4 * row).save(tmp_path / f"p{row}.png")
    named = wj.load_store({f"p{row}.png": vector for row, vector in enumerate(store.embeddings)}, store.labels)
    queries = {"before": named[8], "after": -named.embeddings[8]}
    ax = wj.report.plot_results(named, queries, concept="gender", images=tmp_path, top_k=20, ax=Figure().subplots())
    cosines = unit(store.embeddings) @ store.embeddings[8]
    rows = np.argsort([-cosines, cosines], kind="stable")
    assert_allclose([image.get_array().mean() for image in ax.images], 4 * rows[:, :10].ravel(), atol=1.5)
    shares = [f"top 20: Female {1 - men:.0%}, Male {men:.0%}" for men in np.mean(rows[:, :20] % 2, axis=1)]
    assert [text.get_text() for text in ax.texts if text.get_text().startswith("top")] == shares
    with pytest.warns(wj.WringWarning, match="`images`"):
        wj.report.plot_results(named, queries, ax=Figure().subplots())


def test_the_edits_take_stores():
    v, directions = wj.load_store([7.0, 1.0, 2.0]), wj.load_store([[1.0, 0.0, 0.0], [0.0, 5.0, 0.0]])
    assert_allclose(wj.wring(v, directions), [[5, 5, 2]], atol=1e-5)
    assert_allclose(wj.project(v, directions), [[0, 0, 2]], atol=1e-5)
    assert_allclose(wj.bias(v, directions[0], directions[1]), [6 / 54**0.5], atol=1e-6)


def test_a_phrase_is_embedded_but_a_mistyped_folder_is_not(wring, tmp_path):
    assert wj.embed("a kind doctor", model=letters).ids.tolist() == ["a kind doctor"]
    with pytest.raises(wj.InputError, match="photos"):
        wj.embed("photos", model=letters)
    with pytest.raises(wj.InputError, match="my photos"):
        wj.fit("my photos", debias="gender", model=letters)
    assert wring("embed", "my photos", "-o", tmp_path / "out.parquet").status == 2


def test_row_numbers_are_no_texts(store, tmp_path):
    assert texts_of(open_queries(store[3:6])) is None
    assert texts_of(wj.embed(["1984"], model=letters)) == ["1984"]
    np.save(tmp_path / "q.npy", store.embeddings[:3])
    (tmp_path / "q.txt").write_text("one\ntwo\nthree\n")
    for rows, texts in ((slice(1, 3), ["two", "three"]), (slice(2), ["one", "two"])):
        assert texts_of(open_queries(wj.load_store(tmp_path / "q.npy")[rows])) == texts


def test_text_evidence_embeds_the_rewrites_and_prompts():
    found = wj.text_evidence(letters, ["doctor", "{group}"], ["red", "blue"])
    rewrites = unit(letters(["a red doctor", "a blue doctor", "a red {group}", "a blue {group}"])).reshape(2, 2, 6)
    assert_allclose(found["rewrites"], rewrites, atol=1e-6)
    assert_allclose(found["words"], unit(letters(["red", "blue"])), atol=1e-6)
    neutral = unit(letters(["doctor", "{group}"])).mean(0)
    assert_allclose(found["text_directions"], rewrites.mean(0) - neutral, atol=1e-6)

    queries = wj.embed("a photo of a doctor", model=letters)
    found = wj.text_evidence(letters, queries, {"gender": ["Male", "Female"]}, template=None)
    rewrites = unit(letters(["a photo of a male doctor", "a photo of a female doctor"]))
    assert_allclose(found["rewrites"], rewrites[None], atol=1e-6)
    assert_allclose(found["prompts"][0], unit(letters(["a photo of a man", "a photo of a woman"])), atol=1e-6)


@dataclass(frozen=True)
class Centre(wj.methods.Method):
    def fit(self, evidence):
        return evidence.queries.mean(axis=0)

    def edit(self, state, queries, evidence):
        return queries - state


class CentreLate(Centre):
    def edit(self, state, queries, evidence):
        return queries - evidence.queries.mean(axis=0)


@pytest.mark.parametrize("method", [Centre, CentreLate])
def test_a_debiaser_learns_from_queries_and_is_saved(store, method, tmp_path, monkeypatch):
    monkeypatch.setitem(wj.methods.registry._REGISTRY, "centre", method)
    training, asked = store.embeddings[:5], unit(store.embeddings[5:7])
    wj.fit(store, debias="gender", method=method(), queries=training).save(path := tmp_path / "centre.safetensors")
    assert_allclose(wj.load_debiaser(path).apply(asked), asked - unit(training).mean(0), atol=1e-5)
    assert (b"evidence.queries" in path.read_bytes()) == (method is CentreLate)
    with pytest.raises(wj.InputError, match="`queries`"):
        wj.fit(store, debias="gender", method=method())


def test_queries_that_go_unused_are_pointed_out(store):
    with pytest.warns(wj.WringWarning, match="`queries` changes nothing"):
        wj.fit(store, debias="gender", method="projection", queries=store[:3])


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("`k`", lambda store: store.search(store[0], k=61)),
        ("`queries`", lambda store: store.search(None)),
        ("`model`", lambda store: store.search("a doctor")),
        ("dimensions", lambda store: store.search([0.5, 1.5])),
        ("`queries`", lambda store: wj.report.plot_results(store, store[0])),
        ("`top_k`", lambda store: wj.report.plot_results(store, {"a": store[0]}, top_k=0)),
        ("race", lambda store: wj.report.plot_results(store, {"a": store[0]}, concept="race")),
        ("directions is a list", lambda store: wj.wring(store, ["a man", "a woman"])),
        ("`queries`", lambda store: wj.text_evidence(letters, store[3:6], ["a", "b"])),
        ("`groups`", lambda store: wj.text_evidence(letters, ["x"], np.array([0, 1]))),
        ("`model`", lambda store: wj.text_evidence(store.embeddings, ["x"], ["a", "b"])),
        ("`model`", lambda store: wj.embed(["x"], model=3)),
        ("`template`", lambda store: wj.text_evidence(letters, ["x"], ["a", "b"], "a {} {}")),
    ],
)
def test_bad_arguments_are_named(store, name, call):
    with pytest.raises(wj.InputError, match=name):
        call(store)
