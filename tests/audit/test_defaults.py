"""Inputs that would give a wrong figure, or leak, unless the audit saw to them unasked."""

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
