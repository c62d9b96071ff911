"""Held-out queries, comparisons, angles, slices, the wide table and the notebook's view."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import wring_jax as wj


@dataclass(frozen=True)
class Remember(wj.methods.Method):
    def fit(self, evidence):
        return evidence.queries

    def edit(self, state, queries, evidence):
        return queries


def test_a_replicate_measures_just_the_queries_that_fit_did_not_get(gallery, data, options):
    result = wj.run_audit(gallery, data.queries, methods=Remember(), train_queries=0.5, **options)
    units, taught = data.queries / np.linalg.norm(data.queries, axis=1, keepdims=True), set()
    for number in range(8):
        seen = (result.replicate(number, "remember").state @ units.T).argmax(axis=1)
        measured = result.results.query(f"replicate == {number}").dropna(subset="dp")["query_index"].unique()
        assert (len(seen), sorted([*seen, *measured])) == (3, list(range(6)))
        taught.add(tuple(seen))
    assert len(taught) > 1
    assert (result.summary["undefined"] == 0).all()
    np.testing.assert_allclose(
        result.summary["dp"][0], result.results.query("concept == 'tone'")["dp"].mean(), rtol=1e-5
    )


def differences(result, method, against, over):
    rows = result.results.query("concept == 'tone'")
    means = rows.pivot_table("dp", over, "method", observed=True)
    return (means[method] - means[against]).to_numpy(float)


def test_compare_takes_several_rivals_with_holms_correction(result):
    plain, holm = (
        wj.compare(result, method="leace", against=["wring", "baseline"], correction=c) for c in (None, "holm")
    )
    assert plain["against"].tolist() == ["wring", "wring", "baseline", "baseline"]
    order = plain["p_value"].argsort()
    wanted = np.minimum(np.maximum.accumulate(plain["p_value"][order].to_numpy() * [4, 3, 2, 1]), 1)
    np.testing.assert_allclose(holm["p_value"][order], wanted)
    assert plain["wins"][2] == 1
    assert wj.compare(result, method="leace", metric="overlap")["wins"].tolist() == [0, 0]


def test_compare_over_queries_is_the_paired_t_test(result):
    row = wj.compare(result, method="leace", over="queries").iloc[0]
    test = stats.ttest_1samp(differences(result, "leace", "baseline", "query_index"), 0)
    np.testing.assert_allclose(
        [row["low"], row["high"], row["p_value"]], [*test.confidence_interval(), test.pvalue], rtol=1e-3
    )
    assert (row["queries"], row["wins"]) == (6, 1)


def test_concept_angles_has_the_closed_form():
    labels = {"side": ["left", "right"] * 40, "height": ["low", "low", "tall", "tall"] * 20}
    rows = np.tile([[1, 1, 0], [1, -1, 0], [1, 0, 1], [1, 0, -1]], (20, 1)) + np.arange(80)[:, None] * 1e-6
    table = wj.concept_angles(rows, "side", "height", labels=labels).set_index(["directions", "first", "second"])
    # The mean of left is along (2, 1, 1), and that of low along (1, 0, 0).
    np.testing.assert_allclose(
        table.loc["mean", "left", "low"], [2 / 6**0.5, np.degrees(np.arccos(2 / 6**0.5))], atol=0.01
    )
    with pytest.raises(wj.InputError, match="not two concepts"):
        wj.concept_angles(rows, "side", "side", labels=labels)


def test_centred_directions_of_the_planted_concepts_are_orthogonal(gallery):
    table = wj.concept_angles(gallery, "tone", "kind", directions="centred")
    assert len(table) == 6
    np.testing.assert_allclose(table["angle"], 90, atol=8)


@pytest.mark.parametrize("index", [slice(2, 7, 2), [2, 4, 6], pd.Series(range(600)).isin([2, 4, 6])])
def test_a_part_of_a_store_keeps_its_ids_labels_and_model(index):
    store = wj.load_demo()[0]
    part = store[index]
    assert (part.ids.tolist(), part.model) == (["drawn-002.png", "drawn-004.png", "drawn-006.png"], store.model)
    np.testing.assert_array_equal(part.embeddings, store.embeddings[2:7:2])
    assert part.labels.equals(store.labels[2:7:2].reset_index(drop=True))


@pytest.mark.parametrize("index", ["tone", [True, False], slice(0), 1500, (1, 2), 0.5])
def test_an_index_that_chooses_no_rows_is_refused(gallery, index):
    with pytest.raises(wj.InputError, match="a mask of 1,500 rows"):
        gallery[index]


def test_the_wide_table_has_the_best_in_bold_and_marks_real_differences(result):
    rows, noise = result.results, 0.001 * np.random.default_rng(0).normal(size=len(result.results))
    level = rows["method"].astype(str).map({"baseline": 0.4, "projection": 0.2, "wring": 0.2, "leace": 0.1})
    planted = replace(result, results=rows.assign(dp=level + noise, abs_change=0.5 - level + noise))
    lines = wj.report.latex_table(planted, layout="wide", against="wring").splitlines()
    assert lines[5:8] == [
        r" & \multicolumn{1}{c}{tone} & \multicolumn{1}{c}{kind} \\",
        r"\cmidrule(lr){2-2}\cmidrule(lr){3-3}",
        r"method & DP & absolute change \\",
    ]
    assert [re.sub(r" \{\[\}.*?\{\]\}", "", line) for line in lines[9:13]] == [
        r"baseline & 40.0\ddag{} & - \\",
        r"projection & 20.0 & \textbf{30.0} \\",
        r"wring & 20.0 & \textbf{30.0} \\",
        r"leace & \textbf{10.0\dag{}} & 40.0\ddag{} \\",
    ]
    with pytest.raises(wj.InputError, match="each replicate's figures"):
        wj.report.latex_table(result.summary, against="wring")


def test_a_notebook_shows_the_summary_with_names_as_text(result):
    rows = result.results
    result = replace(result, results=rows.assign(method=rows["method"].astype(str).replace({"leace": "<i>x"})))
    shown = result._repr_html_()
    assert "<i>" not in shown and "&lt;i&gt;x" in shown and f"{result.summary['dp'][0]:.4f}" in shown


def test_plot_queries_shows_the_largest_moves_of_a_watched_concept(result):
    gaps = result.results.query("concept == 'kind'").pivot_table("dp", "query", "method", observed=True)
    moves = gaps.sub(gaps["baseline"], axis=0).abs().max(axis=1)
    ax = wj.report.plot_queries(result, concept="kind", count=2, ax=Figure().subplots())
    assert [label.get_text() for label in ax.get_yticklabels()] == moves.nlargest(2).index.tolist()
