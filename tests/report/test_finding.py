"""The finding's sentences, on tables whose truth is planted."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import wring_jax as wj
from tests.report.conftest import CONCEPT, MARKUP
from tests.report.planted import gaps, level
from wring_jax.report.debiasing import Debiasing
from wring_jax.report.finding import Finding, caveats
from wring_jax.report.tables import method_columns


@pytest.mark.parametrize(
    ("dp", "words"),
    [
        (level(0.1), "Retrieval is biased by gender: a gap of 10.0 points, where chance gives 2.0."),
        (level(0.1, 0.09), "Retrieval is biased"),  # the replicates' spread has no say
        (np.array([0.1]), "Retrieval is biased"),
        (level(0.035), "Retrieval is slightly biased"),
        (level(0.029), "no evidence"),  # p = 2 / 21
        (level(np.nan), "could not be measured"),
    ],
)
def test_the_verdict_follows_from_the_p_value_and_the_gap(planted, dp, words):
    assert words in Finding.of(planted(gaps(baseline=dp))).headlines[0]


def test_lists_with_no_label_clear_nothing(planted):
    dp = level(0.02)
    dp[::2] = np.nan
    finding = Finding.of(planted(gaps(baseline=dp)))
    assert "cannot be ruled out" in finding.headlines[0]
    assert finding.recommended.reason.startswith("None yet: too few results have a label")


@pytest.mark.parametrize(("unlabelled", "words"), [(5, "no evidence"), (90, "cannot be ruled out")])
def test_a_few_labels_in_each_list_clear_nothing(planted, unlabelled, words):
    debiasing = planted(gaps(baseline=0.02))
    debiasing.result.run["concepts"]["gender"]["unlabelled"] = unlabelled
    finding = Finding.of(debiasing)
    assert words in finding.headlines[0]
    assert ("rests on 10 labelled items, about 5 in each list" in str(finding.facts)) == (unlabelled == 90)


def test_a_result_with_no_shuffles_gives_no_verdict(planted):
    finding = Finding.of(planted(gaps(baseline=0.1, wring=0.03), shuffled=np.full(3, np.nan)))
    assert "has no test" in finding.headlines[0] and finding.recommended.method is None


def test_the_favoured_group_and_the_worst_query_are_named_only_where_there_is_bias(result, gallery):
    facts = Finding.of(Debiasing.each(result)[0]).facts
    assert facts["Favoured"][0].startswith("The group =1+1 has")
    assert facts["Worst queries"][0].startswith(f"“{MARKUP}” (") and facts["Worst queries"][0].endswith("% =1+1)")
    assert f"biased by {CONCEPT}" in facts["In the top 10"][0]
    run = result.run | {"debiased": {name: ["coin"] for name in result.run["debiased"]}}
    control = Finding.of(Debiasing.each(replace(result, run=run))[0])
    assert "no evidence" in control.headlines[0] and "Favoured" not in control.facts
    assert control.facts["Recommended"][0].startswith("No fix")
    assert f"In the top 50, retrieval is biased by {CONCEPT} (a gap of" in control.facts["Take care"][0]


@pytest.mark.parametrize(
    ("short", "words"),
    [
        (gaps(baseline=0.2, wring=0.15, rerank=0.04), "The method to use there is rerank."),
        (gaps(baseline=0.2, wring=0.2, rerank=0.21), "The method to use there: None of these methods"),
        (gaps(baseline=0.02, wring=0.01, rerank=0.02), "no evidence"),
    ],
)
def test_each_depth_has_its_own_advice(planted, short, words):
    long, short = planted(gaps(baseline=0.1, wring=0.03, rerank=0.08)).result, planted(short).result
    both = {
        name: pd.concat([getattr(short, name).assign(top_k=10), getattr(long, name)], ignore_index=True)
        for name in ("results", "shuffles")
    }
    run = long.run | {"settings": long.run["settings"] | {"depths": [10, 50]}}
    finding = Finding.of(Debiasing.each(replace(long, run=run, **both))[0])
    assert finding.recommended.method == "wring" and words in finding.facts["In the top 10"][-1]


def test_queries_that_lean_opposite_ways_are_counted(planted):
    debiasing = planted(gaps(baseline=0.2))
    shares = {"query_index": [0, 0, 1, 1, 2, 2], "group": list("ab") * 3, "share": [0.7, 0.3, 0.6, 0.4, 0.2, 0.8]}
    shares = pd.DataFrame(shares).assign(debiased="gender", method="baseline", top_k=50, concept="gender", expected=0.5)
    facts = Finding.of(Debiasing.each(replace(debiasing.result, shares=shares))[0]).facts
    assert facts["Favoured"] == ["It depends on the query. Of 3 queries, 2 favour a and 1 favours b."]


def test_a_strength_that_raises_the_bias_is_pointed_out(planted):
    words = "In the top 50, text raises the gap for gender from 10.9 to 37.9 points at strength 0.4"
    partial = planted(gaps(baseline=0.109, text=0.379), strength=0.4)
    assert words in Finding.of(partial).facts["Take care"][0]
    whole = planted(gaps(baseline=0.109, text=0.05)).result
    frontier = pd.concat([partial.result.summary.assign(strength=0.4), whole.summary.assign(strength=1.0)])
    assert "Take care" not in Finding.of(Debiasing.each(whole)[0]).facts
    assert words in Finding.of(Debiasing.each(replace(whole, frontier=frontier))[0]).facts["Take care"][0]


def test_an_intersection_of_the_debiased_concepts_is_no_side_effect(planted):
    concepts = ["gender", "race", "gender:race", "age", "hair"]
    dp = {("baseline", concept): level(0.1) for concept in concepts}
    dp |= {("wring", concept): level(0.14 if concept == "hair" else 0.1) for concept in concepts}
    debiasing = planted(dp, ("gender", "race"))
    assert (debiasing.related, debiasing.watched) == (["gender:race"], ["hair", "age"])
    assert method_columns(debiasing, "gender", "wring")["Side effect"][::2] == ("4.0", "on hair")


def test_targets_and_model_labels_are_declared(planted):
    debiasing = planted(gaps(baseline=0.1), target={"gender": [0.6, 0.4]})
    run = debiasing.result.run
    run["concepts"]["gender"]["model_labelled"], run["notes"] = True, ["3 replicates were left out."]
    finding, notes = Finding.of(debiasing), " ".join(caveats(run))
    assert "misses the target shares" in finding.headlines[0] and "flatter" in finding.facts["Take care"][0]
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
    assert max(len(line) for line in out.splitlines() if "wring fit" not in line) <= 80
    assert "…" not in out and "3 more concepts" in out
    assert "nan" not in out.split() and ">nan" not in page and " nan" not in page
    assert ("too few replicates" in page) == (replicates == 1) and "No figure could be given for broken" in page
