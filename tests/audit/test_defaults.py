"""Inputs that would give a wrong figure, or leak, unless the audit saw to them unasked."""

import json

import jax
import numpy as np
import pandas as pd
import pytest

import wring_jax as wj
from benchmarks.baseline import normalised

pytestmark = pytest.mark.filterwarnings("ignore::wring_jax.WringWarning")
WHOLE = {"split": "none", "methods": []}


def top(queries, images, k=100):
    return np.argsort(-queries @ normalised(images).T, axis=1)[:, :k]


def gaps(queries, images, codes):
    groups = np.eye(codes.max() + 1)[codes]
    return np.abs(groups[top(queries, images)].mean(axis=1) - groups.mean(axis=0)).max(axis=1)


def test_a_query_that_names_a_group_is_left_out_of_that_concept_alone(audit, data):
    texts = ["a dark room", "a cat", "a fox", "a chair", "a lamp", "a desk"]
    result = audit(queries=wj.load_store(dict(zip(texts, data.queries, strict=True))), **WHOLE)
    tone, kind = (gaps(data.queries, data.images, codes) for codes in data.codes)
    np.testing.assert_allclose(result.summary["dp"], [tone[1:].mean(), kind[[0, 3, 4, 5]].mean()], atol=1e-6)
    assert not result.summary["undefined"].any() and "(2 of 6): 'a cat', 'a fox'" in result.run["notes"][1]
    others = audit(queries=data.queries[1:], **WHOLE).summary
    np.testing.assert_allclose(result.summary["chance"][0], others["chance"][0], atol=1e-6)

    assert audit(queries=wj.load_store({"a cat": data.queries[0]}), **WHOLE).summary["concept"].tolist() == ["tone"]
    with pytest.raises(wj.InputError, match="Every query asks for a group of tone"):
        audit(queries=wj.load_store({"a dark room": data.queries[0]}))


def test_a_row_that_is_a_query_is_not_searched(audit, data):
    queries = normalised(data.images[:6])
    found = audit(queries=queries, **WHOLE).summary["dp"][0]
    np.testing.assert_allclose(found, gaps(queries, data.images[6:], data.codes[0][6:]).mean(), atol=1e-6)
    assert audit(queries=queries).examples["row"].min() >= 6
    with pytest.raises(wj.InputError, match="Most rows of the gallery are queries"):
        audit(queries=data.images[:800], **WHOLE)


def test_the_debiased_concept_under_other_names_is_not_watched(audit, data):
    tone, kind = data.codes
    labels = data.labels.assign(
        number=np.append(kind[0] - 1, kind[1:]) % 3, is_cat=kind == 0, mixed=np.where(tone, kind, 0)
    )
    result = audit(labels=labels, debias="kind", **WHOLE)
    assert result.summary["concept"].tolist() == ["kind", "tone", "mixed"]
    assert [note.split()[0] for note in result.run["notes"]] == ["number", "is_cat"]


def test_a_few_large_clusters_of_near_copies_are_found(audit, data):
    person = np.repeat(np.arange(1100), [101] * 4 + [1] * 1096)
    images = normalised(data.images)[person] + np.random.default_rng(0).normal(0, 0.005, (1500, 32))
    assert audit(gallery=images, **WHOLE).run["clusters"] == 1100


def test_no_method_learns_from_rows_of_the_reference_set_that_the_gallery_has(audit, data):
    def with_reference(rows):
        known = wj.load_store(data.images[rows], data.labels[rows].reset_index(drop=True))
        return audit(gallery=data.images[:1200], labels=data.labels[:1200], split="none", reference_set=known)

    np.testing.assert_allclose(*(with_reference(np.s_[start:]).summary["dp"] for start in (500, 1200)), atol=1e-6)
    with pytest.raises(wj.InputError, match="Every row of the reference set"):
        with_reference(np.s_[:300])


def test_a_saved_audit_names_no_person_and_no_folder(audit, data, tmp_path):
    (home := tmp_path / "private-home").mkdir()
    labels = data.labels.assign(person=[f"Surname{row % 50}" for row in range(1500)])
    wj.load_store(data.images, labels).save(home / "gallery.parquet")
    np.save(home / "queries.npy", data.queries)
    result = audit(gallery=home / "gallery.parquet", queries=home / "queries.npy", labels=None, cluster="person")
    result.save(out := tmp_path / "out")
    texts = [pd.read_parquet(path).to_csv() for path in out.glob("*.parquet")] + [(out / "run.json").read_text()]
    assert "gallery.parquet" in texts[-1] and not any("private-home" in text or "Surname" in text for text in texts)

    (out / "run.json").write_text(texts[-1].replace('"shuffles.parquet",', '"shuffles.parqueu",'))
    with pytest.raises(wj.InputError, match="damaged"):
        wj.load_result(out)


def test_a_row_may_have_a_list_of_topics(audit, data):
    topics = [[["rug"], ["kettle", "rug"], ["kettle"], []][row % 4] for row in range(1500)]
    queries = wj.load_store(data.queries, {"relevant": ["topics=Kettle"] * 6})
    found = audit(queries=queries, labels=data.labels.assign(topics=topics), watch=[], **WHOLE).summary["precision"][0]
    np.testing.assert_allclose(found, np.isin(top(data.queries, data.images) % 4, [1, 2]).mean(), atol=1e-6)
    with_semicolons, with_commas = (data.labels.assign(topics=list(map(mark.join, topics))) for mark in ("; ", ", "))
    assert audit(queries=queries, labels=with_semicolons, watch=[], **WHOLE).summary["precision"][0] == found
    with pytest.raises(wj.InputError, match="one value or several"):
        audit(queries=queries, labels=with_commas, watch=[], **WHOLE)


def test_codes_of_minus_one_and_one_are_refused():
    with pytest.raises(wj.InputError, match="coded -1 and 1"):
        wj.metrics.parity(np.arange(6.0), [-1, 1] * 3, 2, num_groups=2)


def test_a_numpy_seed_and_debug_nans_change_no_figure(audit):
    with jax.debug_nans(True):
        found = audit(seed=np.uint32(2**32 - 5)).summary
    pd.testing.assert_frame_equal(found, audit(seed=2**32 - 5).summary)


def test_a_result_is_its_own_when_the_users_queries_change(audit, data):
    result = audit(queries=(queries := data.queries.copy()), watch=[])
    queries *= -1
    np.testing.assert_allclose(result.replicate(0, "wring").edited, audit(watch=[]).replicate(0, "wring").edited)


def test_an_infinite_metric_stays_infinite(audit):
    result = audit(methods=[], watch=[], metrics={"rarity": lambda groups, _: 1 / (groups[:5] == 1).sum()})
    assert np.isinf(result.results["rarity"]).any() and np.isinf(result.summary["rarity"]).all()


def test_a_record_that_has_lost_a_table_is_refused(audit, tmp_path):
    audit().save(tmp_path)
    record = json.loads((tmp_path / "run.json").read_text("utf-8"))
    record["files"].remove("halves.parquet")
    (tmp_path / "run.json").write_text(json.dumps(record))
    with pytest.raises(wj.InputError, match="damaged"):
        wj.load_result(tmp_path)


def test_a_sweep_refuses_its_last_point_before_it_runs_the_first(data, monkeypatch):
    monkeypatch.setattr("wring_jax.research.grid.run", lambda *_: pytest.fail("an audit was started"))
    with pytest.raises(wj.InputError, match="1,500"):
        wj.sweep(data.images, data.queries, labels=data.labels, debias="tone", over={"reference": [100, 5000]})


def test_class_vectors_in_columns_and_a_bare_list_of_prompts_are_refused(data):
    options = {"labels": data.labels.assign(kind=data.codes[1]), "task": "kind", "debias": "tone", "bootstraps": 2}
    for classes in (data.axes[3:6].T, ["a cat", "a dog", "a fox"]):
        with pytest.raises(wj.InputError, match="class"):
            wj.classify(data.images, classes=classes, **options)


def test_texts_beside_the_queries_must_be_as_many(audit, data, tmp_path):
    np.save(tmp_path / "queries.npy", data.queries)
    (tmp_path / "queries.txt").write_text("a dark one\na light one\n")
    with pytest.raises(wj.InputError, match=r"queries\.txt"):
        audit(queries=tmp_path / "queries.npy")


@pytest.mark.parametrize(
    "bad",
    [
        {"key": 0},
        {"watch": {"kind": np.zeros(1500, int)}},
        {"queries": ["a doctor"]},
        {"target": "uniform"},
        {"reference": None},
        {"strength": 2.0},
        {"evidence": np.ones((2, 32))},
        {"directions": np.ones((2, 32))},
    ],
    ids=lambda bad: next(iter(bad)),
)
def test_evaluate_names_a_bad_argument(data, bad):
    usual = {"queries": data.queries, "groups": data.codes[0], "key": jax.random.key(0), "num_groups": 2, "top_k": 10}
    with pytest.raises(wj.InputError, match=next(iter(bad))):
        wj.evaluate("wring", data.images, **usual | bad)


def test_an_array_for_an_audits_directions_is_refused(audit):
    with pytest.raises(wj.InputError, match="directions"):
        audit(directions=np.ones((2, 32)))
