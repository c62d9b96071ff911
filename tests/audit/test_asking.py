"""A debiaser leaves a query alone only for the concept whose group it asks for."""

from dataclasses import replace
from functools import cache

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import wring_jax as wj

TEXTS = ["a doctor", "a woman doctor", "a black doctor", "a black woman"]


@pytest.fixture(scope="module")
def fitted(data):
    tone, other = data.codes[0], data.codes[1] % 2
    labels = {"gender": np.array(["Female", "Male"])[tone], "race": np.array(["Black", "White"])[other]}
    return cache(
        lambda debias, method="wring": wj.fit(data.images, labels=labels, debias=debias, method=method, top_k=10)
    )


@pytest.mark.parametrize("debias", ["gender+race", "gender:race"])
def test_each_concept_is_decided_alone_also_after_saving(data, fitted, tmp_path, debias):
    queries = data.queries[:4]
    fitted(debias).save(tmp_path / "d")
    vectors, table = wj.load_debiaser(tmp_path / "d").explain(queries, texts=TEXTS)
    assert (table["query"].tolist(), table["debiased"].tolist()) == (TEXTS, [debias, "race", "gender", ""])
    for row, name in enumerate([debias, "race", "gender"]):
        assert_allclose(vectors[row], fitted(name).apply(queries[row]), atol=1e-6)
    assert_array_equal(vectors[3], queries[3])


def test_the_gallery_is_stored_once_for_all_concepts(data, fitted, tmp_path):
    fitted("gender+race", "tuned").save(tmp_path / "d", include_gallery=True)
    assert 1 < (tmp_path / "d").stat().st_size / data.images.nbytes < 2
    found, _ = wj.load_debiaser(tmp_path / "d").explain(data.queries[:1], skip="gender")
    assert_allclose(found, fitted("race", "tuned").explain(data.queries[:1])[0], atol=1e-6)


def test_overrides_go_both_ways(data, fitted):
    both, query = fitted("gender+race"), data.queries[0]
    with pytest.warns(wj.WringWarning, match="Female, so it is debiased only for race"):
        assert_array_equal(both.apply(query, texts="una doctora"), both.apply(query, skip="Gender"))
    with pytest.warns(wj.WringWarning, match="Black, so debiasing undoes"):
        forced = both.apply(query, texts="a black woman", skip="gender", edit_named=True)
    assert_allclose(forced, fitted("race").apply(query), atol=1e-6)
    assert_array_equal(both.apply(query, skip=["gender", "race"]), query)
    assert_array_equal(jax.tree.map(np.array, both).apply(query, skip="race"), both.apply(query, skip="race"))


def test_an_older_debiaser_says_why_it_cannot_debias_the_rest(data, fitted):
    with pytest.warns(wj.WringWarning, match="passes unedited: this debiaser was not fitted for race alone"):
        found = replace(fitted("gender+race"), _narrower={}).apply(data.queries[0], texts="a woman doctor")
    assert_array_equal(found, data.queries[0])


def test_results_are_still_reordered_for_the_other_concept(data, fitted):
    query, rows = data.queries[0], data.images[np.argsort(-data.images @ data.queries[0])[:100]]
    found = fitted("gender+race", "rerank").rerank(query, rows, text="a black doctor")
    assert_array_equal(found, fitted("gender", "rerank").rerank(query, rows))
    assert found.tolist() != fitted("gender+race", "rerank").rerank(query, rows, text="a black woman").tolist()


def test_the_commands_take_texts_words_and_skip(data, wring, tmp_path):
    gallery, labels, queries, texts, debiaser = (tmp_path / name for name in ("g.npy", "g.csv", "q.npy", "q.txt", "d"))
    np.save(gallery, data.images)
    np.save(queries, data.queries[:3])
    labels.write_text("\n".join(["gender", *np.array(["Female", "Male"])[data.codes[0]]]))
    texts.write_text("a wahine\ntwo coves\na doctor\n")
    assert (
        wring("fit", gallery, "--labels", labels, "--debias=gender", "--words=female=wahine", "-o", debiaser).status
        == 0
    )

    def unedited(*flags):
        wring("apply", debiaser, queries, "--texts", texts, *flags, "-o", tmp_path / "out.npy", "--overwrite")
        return (np.load(tmp_path / "out.npy") == data.queries[:3]).all(axis=1).tolist()

    assert unedited() == [True, False, False]
    assert unedited("--words=Male=cove,geezer") == [True, True, False]
    assert unedited("--skip=gender") == [True, True, True]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"texts": TEXTS}, "1 query vectors and 4 texts"),
        ({"texts": [None]}, "Give strings"),
        ({"skip": "age"}, "cannot be skipped"),
        ({"words": {"Femal": "wahine"}}, "Did you mean 'Female'"),
        ({"words": {"Female": []}}, "No words"),
        ({"words": ["wahine"]}, "Give each group its words"),
    ],
)
def test_bad_options_are_refused(data, fitted, options, cause):
    with pytest.raises(wj.InputError, match=cause):
        fitted("gender+race").apply(data.queries[0], **options)
