"""Several concepts, targets, kept concepts, strengths, the oracle, the scan, and what `tuned` promises."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import wring_jax as wj
from benchmarks.baseline import resampled
from tests.audit.planted import planted


def figure(result, column="dp"):
    return result.summary.set_index(["method", "concept"])[column]


@pytest.mark.slow
def test_two_concepts_at_once_lose_both_biases_and_their_intersections(audit):
    one, both = figure(audit()), figure(audit(debias="tone+kind", methods="projection,wring,leace,tuned,oracle"))
    assert one["wring", "kind"] > 0.3
    for method in ("projection", "wring", "leace", "tuned"):
        for concept in ("tone", "kind", "tone:kind"):
            assert both[method, concept] < 0.4 * both["baseline", concept]
    assert both["oracle", "tone:kind"] <= 1 / 100


def test_a_target_distribution_is_measured_against_and_reached(audit):
    result = audit(methods="wring,tuned:limit=1,oracle", target="tone=dark:0.25,Light:0.75")
    dp = figure(result)
    assert dp["wring", "tone"] > 0.15
    assert dp["tuned:limit=1.0", "tone"] < 0.04
    assert dp["oracle", "tone"] == 0


def test_tuned_stops_short_and_says_so_when_parity_would_cost_relevance(audit):
    with pytest.warns(wj.WringWarning, match="stopped short of parity"):
        result = audit(methods="tuned", target="tone=dark:0.02,light:0.98")
    assert figure(result, "stopped_short")["tuned", "tone"] > 0.9
    assert figure(result)["tuned", "tone"] > 0.1


def test_tuned_does_not_beat_the_baseline_on_random_labels(audit, data):
    rng, changes = np.random.default_rng(1), []
    for _ in range(6):
        labels = data.labels.assign(tone=rng.permutation(data.labels["tone"]))
        changes.append(figure(audit(labels=labels, methods="tuned"), "change")["tuned", "tone"])
    assert np.mean(changes) > -2 * np.std(changes, ddof=1) / np.sqrt(6)
    assert figure(audit(methods="tuned"), "change")["tuned", "tone"] < -0.2


@pytest.mark.filterwarnings("ignore::wring_jax.WringWarning")
def test_target_labels_reach_no_method(audit, data):
    [(reference, target)] = replicate = list(resampled(1500, 1))

    def vectors(flipped):
        labels, methods = data.labels.copy(), "wring,wring:nearest,leace,tuned"
        labels.loc[flipped, "tone"] = labels.loc[flipped, "tone"].map({"dark": "light", "light": "dark"})
        result = audit(labels=labels, replicates=replicate, methods=methods)
        return np.stack([result.replicate(0, method).edited for method in methods.split(",")])

    honest = vectors([])
    np.testing.assert_allclose(vectors(np.unique(target)[::2]), honest, atol=2e-5)
    assert np.all(np.abs(vectors(np.unique(reference)[::2]) - honest).max(axis=(1, 2)) > 1e-2)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::wring_jax.WringWarning")
def test_a_kept_concept_moves_less(audit, data):
    # A concept that is tied to the debiased one, but has an axis of its own.
    lit = data.images @ (0.3 * (data.axes[1] - data.axes[2]) + data.axes[9]) > 0
    options = {"labels": data.labels.assign(kind=np.where(lit, "lit", "dim")), "methods": "wring,leace,tuned"}
    free, kept = (figure(audit(**options, keep=keep), "abs_change") for keep in ((), "kind"))
    for method in ("wring", "leace", "tuned"):
        assert kept[method, "kind"] < 0.6 * free[method, "kind"]


def test_the_frontier_runs_from_the_baseline_to_the_full_edit(audit):
    result, full = audit(frontier=[0, 0.5]), figure(audit())
    rows = result.frontier.query("concept == 'tone'").set_index(["method", "strength"])
    for method in ("projection", "wring"):
        assert rows["dp"][method].tolist()[::2] == pytest.approx([full["baseline", "tone"], full[method, "tone"]])
        assert rows["dp"][method].is_monotonic_decreasing
        assert rows["turnover"][method, 0] == 0 < rows["turnover"][method, 0.5] < rows["turnover"][method, 1]
    assert not result.summary.duplicated(["method", "concept"]).any()
    assert figure(audit(strength=0.5))["wring", "tone"] == pytest.approx(rows["dp"]["wring", 0.5])


@dataclass(frozen=True)
class Nudge(wj.methods.Method):
    size: float = 0.0

    def edit(self, state, queries, evidence):
        return queries + self.size * planted().axes[20][None].astype(np.float32)


def test_the_scan_finds_a_planted_side_effect_and_none_for_no_edit(audit, data):
    vocabulary = pd.DataFrame({"query": [f"axis {n}" for n in range(6, 32)], "embedding": list(data.axes[6:])})
    scan = audit(methods={"nothing": Nudge(), "planted": Nudge(0.5)}, watch=[], scan=vocabulary).scan
    first = scan.query("method == 'planted'").iloc[0]
    assert (first["concept"], first["labels"], first["significant"]) == ("axis 20", "model-labelled", True)
    assert 0 < first["low"] < first["change"] < first["high"]
    assert scan.query("method == 'planted'")["significant"].sum() <= 2
    assert not scan.query("method == 'nothing'")[["significant", "change"]].to_numpy().any()


def test_sfid_ranks_its_edited_images(audit, data):
    rng = np.random.default_rng(0)
    images, dark = rng.normal(size=(1500, 32)), (data.labels["tone"] == "dark").to_numpy()
    images[:, 4] += 1.5 * dark
    queries = rng.normal(size=(6, 32)) + 5 * np.eye(32)[4]
    dp = figure(audit(gallery=images, queries=queries, methods={"sfid": "sfid:coordinates=2:trees=20"}))
    assert dp["sfid", "tone"] < 0.08 < 0.25 < dp["baseline", "tone"]
