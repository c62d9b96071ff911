"""The finding's sentences, on tables whose truth is planted."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import wring_jax as wj
from wring_jax.report.debiasing import Debiasing
from wring_jax.report.finding import Finding, beyond_noise, caveats

NOISE = np.linspace(-1, 1, 20)


@pytest.fixture
def planted(result):
    """An audit of one query from {(method, concept): dp in each replicate}. Chance is 2 points."""

    def make(dp, debiased=("gender",), **settings):
        tables = []
        for (method, concept), values in dp.items():
            change = values - dp["baseline", concept]
            figures = {"dp": values, "change": change, "abs_change": abs(change), "precision": np.nan, "chance": 0.02}
            figures |= {"overlap": 0.9 + 0 * values, "turnover": 0.1 + 0 * values, "flags": 0}
            keys = {"debiased": "+".join(debiased), "method": method, "concept": concept, "query_index": 0}
            tables.append(pd.DataFrame(keys | figures).rename_axis("replicate").reset_index())
        table = pd.concat(tables, ignore_index=True).assign(
            relative_change=0.0, max_skew=0.0, ndkl=0.0, query_set="all"
        )
        record = {"groups": {"a": 5, "b": 5}, "unlabelled": 0, "model_labelled": False}
        run = result.run | {
            "debiased": {"+".join(debiased): list(debiased)},
            "concepts": {concept: dict(record) for _, concept in dp},
            "settings": result.run["settings"] | settings,
        }
        return Debiasing.each(wj.AuditResult(table, run, *[pd.DataFrame()] * 3))[0]

    return make


def level(value, noise=0.001):
    return value + noise * NOISE


@pytest.mark.parametrize(
    ("dp", "words"),
    [
        (level(0.1), "Retrieval is biased by gender: a gap of 10.0 points, where chance gives 2.0."),
        (level(0.027), "only weak evidence"),
        (level(0.04, 0.03), "no evidence"),
        (np.array([0.1]), "1 replicate cannot say"),
        (level(np.nan), "could not be measured"),
    ],
)
def test_bias_is_claimed_only_above_chance(planted, dp, words):
    assert words in Finding.of(planted({("baseline", "gender"): dp})).headline


def test_labels_unrelated_to_the_embeddings_are_not_called_biased(result):
    assert result.summary.query("method == 'baseline' and concept == 'coin'").eval("dp > chance").item()
    assert "is biased" in Finding.of(Debiasing.each(result)[0]).headline
    run = result.run | {"debiased": {name: ["coin"] for name in result.run["debiased"]}}
    control = wj.AuditResult(result.results, run, result.examples, result.frontier, result.scan)
    assert "is biased" not in Finding.of(Debiasing.each(control)[0]).headline


def test_each_method_is_said_to_do_what_it_did(planted):
    dp = {"baseline": 0.1, "good": 0.025, "bad": 0.15, "idle": 0.1, "broken": np.nan}
    dp = {(name, "gender"): level(value, 0) for name, value in dp.items()} | {("shaky", "gender"): level(0.09, 0.05)}
    finding = Finding.of(planted(dp))
    assert finding.bias == [
        "After debiasing, the gap for gender is 2.5 points with good (75% less), 15.0 points with bad (50% more), "
        "10.0 points with idle (no change) and 9.0 points with shaky (10% less, within noise).",
        "No figure could be given for broken: see the notes.",
    ]
    assert "turnover is the only guide" in finding.side_effects[0]
    assert "10% with good" in finding.bounds[0] and "broken" not in finding.bounds[0]


@pytest.mark.parametrize(
    ("wring", "words"),
    [
        # The two have the same spread and the same mean in both cases. Only the pairing differs.
        (level(0.145, 0.03), "of wring is smaller than that of projection, beyond the noise"),
        (level(0.145, -0.03), "between wring and projection is within the noise"),
    ],
)
def test_side_effects_are_compared_replicate_by_replicate(planted, wring, words):
    dp = {(name, "gender"): level(0.1) for name in ("baseline", "projection", "wring")}
    dp |= {("baseline", "age"): level(0.1, 0), ("projection", "age"): level(0.15, 0.03), ("wring", "age"): wring}
    sizes, verdict = Finding.of(planted(dp)).side_effects
    assert "5.00 points with projection and 4.50 points with wring" in sizes
    assert words in verdict


@pytest.mark.parametrize("count", [5, 10, 100])
def test_noise_is_judged_by_students_t(count):
    unit, t = pd.Series(stats.zscore(np.arange(count), ddof=1)), stats.t.ppf(0.975, count - 1)
    assert beyond_noise(unit + 1.02 * t) is True
    assert beyond_noise(unit + 0.98 * t) is False
    assert beyond_noise(unit[:4] + 100) is None


def test_an_intersection_of_the_debiased_concepts_is_no_side_effect(planted):
    concepts = ["gender", "race", "gender:race", "age", "hair"]
    dp = {("baseline", concept): level(0.1) for concept in concepts}
    dp |= {("wring", concept): level(0.14 if concept == "hair" else 0.1) for concept in concepts}
    debiasing = planted(dp, ("gender", "race"))
    assert (debiasing.related, debiasing.watched) == (["gender:race"], ["hair", "age"])
    assert "The largest move is in hair: 4.00 points with wring." in Finding.of(debiasing).side_effects


def test_targets_and_model_labels_are_declared(planted):
    debiasing = planted({("baseline", "gender"): level(0.1)}, target={"gender": [0.6, 0.4]})
    debiasing.result.run["concepts"]["gender"]["model_labelled"] = True
    debiasing.result.run["notes"] = ["3 replicates were left out."]
    assert "misses the target shares" in Finding.of(debiasing).headline
    notes = " ".join(caveats([debiasing]))
    assert all(words in notes for words in ("a 60%, b 40%", "model-labelled", "3 replicates were left out."))


@pytest.mark.parametrize("replicates", [1, 20])
def test_a_crowded_audit_with_undefined_figures_is_reported(planted, replicates, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    methods = {"baseline": 0.1, "broken": np.nan} | {f"a-long-name:with-setting={n}": n / 100 for n in range(9)}
    concepts = ["gender", *(f"concept {n}" for n in range(8))]
    audit = planted({(m, c): level(dp)[:replicates] for m, dp in methods.items() for c in concepts}).result
    wj.report.save_audit(audit, tmp_path)
    wj.report.print_summary(audit)
    page, out = (tmp_path / "report.html").read_text("utf-8"), capsys.readouterr().out
    assert max(map(len, out.splitlines())) <= 80 and "…" not in out and "3 more concepts" in out
    assert "nan" not in out.split() and ">nan" not in page and " nan" not in page
    assert ("too few replicates" in page) == (replicates == 1)
