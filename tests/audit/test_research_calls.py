"""Text and classes in the pure calls, recall, metrics of rows, and audits that only measure."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import wring_jax as wj
from benchmarks.baseline import normalised
from tests.audit.test_defaults import WHOLE, gaps, top

pytestmark = pytest.mark.filterwarnings("ignore::wring_jax.WringWarning")
KEY = jax.random.key(0)


def sides(data):
    is_reference = np.asarray(wj.replicate(None, data.images, data.queries, data.codes[0], KEY, 2, 100).reference)
    return np.flatnonzero(is_reference), np.flatnonzero(~is_reference)


def test_evaluate_with_rewrites_is_the_audit_with_templates(audit, data):
    texts, templates = [f"thing {n}" for n in range(6)], {"dark": "dim {query}", "light": "{query}, lit"}
    rewrites = normalised(data.queries)[:, None] + np.float32(data.axes[1:3])
    known = {
        form.format(query=text): rewrites[n, g]
        for n, text in enumerate(texts)
        for g, form in enumerate(templates.values())
    }
    known |= dict(zip(texts, data.queries, strict=True))
    options = {"model": lambda asked: np.stack([known[text] for text in asked]), "prompts": templates, "watch": []}
    result = audit(queries=texts, methods=["wring:query-text"], top_k=[10, 100], replicates=[sides(data)], **options)
    assert result.run["rewrites"] == {"tone": list(templates.values())}

    def gap(rewrites, key):
        given = data.images, data.queries, data.codes[0], key, 2, [10, 100]
        return wj.evaluate("wring:query-text", *given, evidence={"rewrites": rewrites}).dp

    found = jax.jit(jax.vmap(gap))(np.stack([rewrites, 3 * rewrites]), jnp.stack([KEY, KEY]))
    expected = result.results.query("method != 'baseline'")["dp"].to_numpy().reshape(2, 6)
    np.testing.assert_allclose(found, [expected] * 2, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"directions": "text"}, "text_directions in `evidence`"),
        ({"directions": np.eye(2)}, "directions must be"),
        ({"evidence": {"rewrites": np.ones((2, 6, 32))}}, r"Give \(6, 2, 32\)"),
        ({"evidence": {"means": np.ones((2, 32))}}, "evidence must be"),
        ({"num_groups": 201}, "200"),
    ],
)
def test_bad_arguments_are_named(data, options, words):
    with pytest.raises(wj.InputError, match=words):
        wj.evaluate("wring", data.images, data.queries, data.codes[0], KEY, **{"num_groups": 2, "top_k": 10} | options)


def test_evaluate_classes_agrees_with_plain_numpy(data):
    (tone, kind), (reference, target) = data.codes, sides(data)
    classes = np.float32(data.axes[3:6] + np.outer([1, 0, -1], data.axes[1]))
    images = normalised(data.images)
    basis = np.linalg.qr(np.stack([images[reference][tone[reference] == g].mean(axis=0) for g in (0, 1)]).T)[0]
    edited = normalised(classes - classes @ basis @ basis.T)
    is_right = pd.Series((images @ edited.T).argmax(axis=1) == kind)[target]
    worst = is_right.groupby([kind[target], tone[target]]).mean().min()
    run = jax.jit(jax.vmap(lambda key: wj.evaluate_classes("projection", data.images, classes, kind, tone, key, 2)))
    keys = jnp.stack([KEY, jax.random.key(1)])
    np.testing.assert_allclose(np.array(run(keys))[:, 0], [is_right.mean(), worst, is_right.mean() - worst], atol=1e-6)
    for platform in ("cuda", "tpu"):
        run.trace(keys).lower(lowering_platforms=(platform,))


@pytest.mark.slow
def test_methods_that_learn_from_classes_run_as_in_classify(data):
    (tone, kind), classes = data.codes, np.float32(data.axes[3:6] + np.outer([1, 0, -1], data.axes[1]))
    known, searched = (wj.load_store(data.images[s], {"tone": tone[s], "kind": kind[s]}) for s in sides(data))
    options = {"task": "kind", "debias": "tone", "classes": classes, "split": "none", "reference_set": known}
    before, after = wj.classify(searched, methods=["splince"], **options).summary.itertuples()
    splince, fairerclip = (
        wj.evaluate_classes(method, data.images, classes, kind, tone, KEY, 2)
        for method in ("splince", "fairerclip:features=200")
    )
    np.testing.assert_allclose(splince, [after.accuracy, after.worst_group, after.gap], atol=1e-5)
    assert fairerclip.worst_group > before.worst_group + 0.2  # its random features are not those of `classify`


def test_recall_of_rows_that_rules_name(audit, data):
    lists, ids = top(data.queries, data.images), [f"{row}.jpg" for row in range(1500)]
    missed = np.argmin(data.queries @ normalised(data.images).T, axis=1)
    rules = [f"id={ids[lists[n, 0]]}|{ids[lists[n, 5]]}|{ids[missed[n]]}" for n in range(5)] + ["kind=cat"]
    gallery = wj.Store(np.array(ids), data.images, data.labels)
    result = audit(
        gallery=gallery, labels=None, queries=wj.load_store(data.queries, {"relevant": rules}), watch=[], **WHOLE
    )
    is_cat = data.codes[1] == 0
    np.testing.assert_allclose(result.results["recall"], [2 / 3] * 5 + [is_cat[lists[5]].sum() / is_cat.sum()], 1e-6)


def test_a_metric_gets_the_rows_and_the_query_that_it_names(audit, data):
    ages = jnp.arange(1500.0) % 70
    result = audit(metrics={"age": lambda query, rows: ages[rows].mean() + 100 * query}, watch=[], **WHOLE)
    expected = (top(data.queries, data.images) % 70).mean(axis=1) + 100 * np.arange(6)
    np.testing.assert_allclose(result.results["age"], expected, 1e-6)


def test_with_no_debias_an_audit_measures_and_scans(data, tmp_path):
    vocabulary = pd.DataFrame({"query": [f"axis {n}" for n in range(1, 6)], "embedding": list(data.axes[1:6])})
    result = wj.run_audit(data.images, data.queries, labels=data.labels, top_k=100, split="none", scan=vocabulary)
    np.testing.assert_allclose(
        result.summary["dp"], [gaps(data.queries, data.images, c).mean() for c in data.codes], 1e-5
    )
    assert {frozenset(words.iloc[:2]) for _, words in result.scan.groupby("query")["concept"]} == {
        frozenset(["axis 1", "axis 3"])
    }
    wj.report.save_audit(result, tmp_path)
    assert all(f"biased by {name}" in (tmp_path / "report.html").read_text("utf-8") for name in data.labels)
    with pytest.raises(wj.InputError, match="`debias`"):
        wj.run_audit(data.images, data.queries, labels=data.labels, methods=["wring"])
