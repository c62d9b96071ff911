"""What is audited is what is served: `apply`, `rerank` and the exports, for every method and at any strength."""

from dataclasses import replace
from functools import cache

import jax
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import wring_jax as wj
from benchmarks.baseline import normalised
from tests.audit.planted import planted
from tests.encoders.tiny import write_tiny_checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::wring_jax.WringWarning")

K, FITTED_STRENGTH = 20, 0.5
DATA = planted(rows=400, queries=4)
ROWS = normalised(DATA.images)
LABELS = {
    "gender": np.array(["Female", "Male"])[DATA.codes[0]],
    "race": np.array(["Black", "White"])[DATA.codes[1] % 2],
}
TEXTS = ["a doctor", "a woman doctor", "a black woman", "a happy dog"]
NEUTRAL = [True, False, False, True]  # the others ask for a gender, so they have no gap for it
QUERIES = pd.DataFrame({"query": TEXTS, "embedding": list(DATA.queries)})

NO_DEBIASER = {"fairerclip", "splince", "roboshot", "trade-off"}
SETTINGS = {"sfid": "sfid:trees=5", "spd": "spd:trees=5"}
QUICK = {"wring", "rerank"}
SERVED = [
    pytest.param(SETTINGS.get(name, name), marks=() if name in QUICK else pytest.mark.slow)
    for name in [*wj.methods.names(), "wring:nearest", "trade-off:images=false"]
    if name not in NO_DEBIASER
]
LINEAR = {"projection", "difference", "leace", "inlp", "orth-cali", "prism-mini", "sfid", "spd"}
NOT_EXPORTED = {"tuned", "rerank", "bend-vlm", "wring:nearest"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_tiny_checkpoint(tmp_path_factory.mktemp("served") / "model", dim=32)


@pytest.fixture(scope="module")
def fitted(model):
    @cache
    def fit(method, debias="gender"):
        options = {"debias": debias, "method": method, "top_k": K, "strength": FITTED_STRENGTH, "model": model}
        return wj.fit(DATA.images, labels=LABELS, **options)

    return fit


def at(debiaser, strength):
    return replace(debiaser, record=debiaser.record | {"strength": strength})


def top(vectors, k=K):
    return np.argsort(-vectors @ ROWS.T, axis=1, kind="stable")[:, :k]


def served(debiaser, strength, texts):
    """Each query's first page, as a service would make it."""
    if (pool := debiaser.method.candidates(K)) is None:
        return top(debiaser.apply(DATA.queries, texts=texts, strength=strength))
    cases = zip(DATA.queries, top(DATA.queries, pool), texts, strict=True)
    return np.array([rows[at(debiaser, strength).rerank(query, ROWS[rows], text=text)] for query, rows, text in cases])


def gaps(lists):
    return np.abs(DATA.codes[0][lists].mean(axis=1) - DATA.codes[0].mean())


def audited(debiaser, **options):
    settings = {"debias": "gender", "watch": [], "top_k": K, "split": "none", "methods": {"fix": debiaser}}
    return wj.run_audit(DATA.images, QUERIES, labels=LABELS, **settings, **options)


def assert_audit_is_served(debiaser):
    for options, strength in [({}, FITTED_STRENGTH), ({"strength": 0.8}, 0.8)]:
        result, lists = audited(debiaser, frontier=[0, 0.5, 0.8, 1], **options), served(debiaser, strength, TEXTS)
        assert_allclose(
            result.results.query("method == 'fix'")["dp"], np.where(NEUTRAL, gaps(lists), np.nan), atol=1e-6
        )
        assert result.examples.query("method == 'fix'")["row"].tolist() == lists[:, :10].ravel().tolist()
    frontier = result.frontier.query("method == 'fix'")
    expected = [gaps(served(debiaser, strength, TEXTS))[NEUTRAL].mean() for strength in (0, 0.5, 0.8, 1)]
    assert_allclose(frontier["dp"], expected, atol=1e-6)
    assert_array_equal(served(debiaser, 0, TEXTS), top(DATA.queries))
    assert_array_equal(served(debiaser, 1, TEXTS)[2], top(DATA.queries)[2])  # it asks for both concepts' groups
    assert served(debiaser, 1, TEXTS)[0].tolist() != top(DATA.queries)[0].tolist()


@pytest.mark.parametrize("method", SERVED)
def test_an_audit_and_its_frontier_measure_what_is_served(fitted, method):
    assert_audit_is_served(fitted(method))


def test_an_audit_at_another_depth_or_of_another_concept_says_so(fitted):
    assert not [note for note in audited(fitted("rerank")).run["notes"] if "was fitted for" in note]
    options = {"debias": "race", "watch": [], "top_k": 5, "split": "none", "methods": {"fix": fitted("rerank")}}
    notes = " ".join(wj.run_audit(DATA.images, QUERIES, labels=LABELS, **options).run["notes"])
    assert (
        "fix was fitted for the top 20, which" in notes
        and "fix was fitted for gender, and `debias` names race" in notes
    )


@pytest.mark.parametrize("method", ["leace", pytest.param("rerank", marks=pytest.mark.slow)])
def test_an_audit_uses_the_narrower_debiasers_that_serve(fitted, method):
    assert_audit_is_served(both := fitted(method, "gender+race"))
    assert_array_equal(served(both, 1, TEXTS)[1], served(fitted(method, "race"), 1, TEXTS)[1])


@pytest.mark.parametrize("method", [each for each in SERVED if each.values != ("bend-vlm",)])
def test_evaluate_measures_what_is_served(fitted, method):
    arguments = fitted(method), DATA.images, DATA.queries, DATA.codes[0], jax.random.key(0), 2, K
    for given, strength in [(None, FITTED_STRENGTH), (0.8, 0.8), (0.0, 0.0)]:
        expected = gaps(served(fitted(method), strength, [""] * 4))
        assert_allclose(wj.evaluate(*arguments, reference=0, strength=given).dp, expected, atol=1e-6)


@pytest.mark.parametrize("strength", [FITTED_STRENGTH, 1.0])
@pytest.mark.parametrize("method", SERVED)
def test_each_export_ranks_as_apply_does_or_is_refused(fitted, tmp_path, method, strength):
    debiaser, name = at(fitted(method), strength), method.partition(":")[0]
    if method in NOT_EXPORTED:
        with pytest.raises(wj.InputError, match="cannot be exported"):
            debiaser.export(tmp_path / "fix.onnx", "onnx", edit_named=True)
        return
    expected = debiaser.apply(DATA.queries)
    debiaser.export(tmp_path / "fix.onnx", "onnx", edit_named=True)
    (vectors,) = onnxruntime.InferenceSession(tmp_path / "fix.onnx").run(None, {"queries": DATA.queries})
    assert_allclose(vectors, expected, atol=1e-4)
    try:
        debiaser.export(tmp_path / "fix.npy", "matrix", edit_named=True)
    except wj.InputError:
        assert name not in LINEAR or strength < 1
    else:
        assert_allclose(normalised(DATA.queries @ np.load(tmp_path / "fix.npy")), normalised(expected), atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("method", sorted(NO_DEBIASER))
def test_a_method_that_cannot_be_served_is_not_fitted(fitted, method):
    with pytest.raises(wj.InputError, match=r"class labels|no query vector"):
        fitted(method)


@pytest.mark.parametrize(("rare", "debias"), [(24, "colour"), (6, "colour"), (24, "colour:gender")])
def test_a_query_that_names_a_pooled_group_is_spared(tmp_path, rare, debias):
    """Six rows are too few even to pool."""
    colours = np.where(np.arange(400) < rare, ["gold", "teal"] * 200, np.array(["blue", "green"])[DATA.codes[1] % 2])
    wj.fit(DATA.images, labels=LABELS | {"colour": colours}, debias=debias, min_group=20).save(tmp_path / "fix")
    texts = ["a gold watch", "a gilt watch", "a watch", "a pink watch"]
    _, table = wj.load_debiaser(tmp_path / "fix").explain(DATA.queries, texts=texts, words={"gold": "gilt"})
    assert table["debiased"].tolist() == [debias.partition(":")[2]] * 2 + [debias] * 2
    assert table["note"][0].startswith("names the group gold")


def test_a_reranker_gives_no_query_vectors(fitted):
    for use in (fitted("rerank").apply, fitted("rerank")):
        with pytest.raises(wj.InputError, match=r"reorders results.*Debiaser\.rerank"):
            use(DATA.queries)


@pytest.mark.parametrize(
    ("rows", "split"),
    [(DATA.images, "holdout"), (ROWS, "holdout"), (np.r_[DATA.images[:40], DATA.images[40:] + 0.01], "paper")],
    ids=["same", "rescaled", "some"],
)
def test_no_split_holds_out_the_rows_that_a_debiaser_was_fitted_on(fitted, rows, split):
    with pytest.raises(wj.InputError, match=r"fitted on rows.*`split` none.*wring in `methods`"):
        wj.run_audit(rows, DATA.queries, labels=LABELS, debias="gender", methods=[fitted("wring")], split=split)


@pytest.mark.parametrize("count", [8, 30])
def test_an_indexs_padding_never_reaches_the_page(fitted, count):
    query, reranker = DATA.queries[0], fitted("rerank")
    (ranked,) = top(query[None], count + 1)
    # The last row is the best of all, so -1 would come first.
    rows, candidates = ROWS[[*ranked[1:], ranked[0]]], np.append(np.arange(count), np.full(100 - count, -1))
    with pytest.warns(wj.WringWarning, match=f"last {100 - count} candidates are one row"):
        page = candidates[reranker.rerank(query, rows[candidates])]
    assert_array_equal(page, reranker.rerank(query, rows[:count]))
    with pytest.raises(wj.InputError, match="found none"):
        reranker.rerank(query, rows[np.full(100, -1)])


def test_every_way_to_rerank_has_the_limit_on_k(fitted, monkeypatch):
    monkeypatch.setattr("wring_jax.limits.RERANKED_DEPTH", 30)
    reranker, options = fitted("rerank"), {"labels": LABELS, "debias": "gender", "top_k": 31}
    for run in [
        lambda: reranker.rerank(DATA.queries[0], ROWS, 31),
        lambda: wj.fit(ROWS, method="rerank", **options),
        lambda: wj.run_audit(ROWS, DATA.queries, methods="rerank", **options),
        lambda: wj.run_audit(ROWS, DATA.queries, methods=[reranker], split="none", **options),
        lambda: wj.evaluate(reranker, ROWS, DATA.queries, DATA.codes[0], jax.random.key(0), 2, 31),
    ]:
        with pytest.raises(wj.InputError, match=r"31 results.*the limit is 30"):
            run()
